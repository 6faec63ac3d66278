//! Formats, files as people save them, options and limits.

use crate::scratch::Scratch;

const TABLE: (&str, &str) = ("t.csv", "k,v\n1,één\n2,\"a,\"\"b\"\"\"\n");

#[test]
fn files_as_people_save_them_give_the_clean_result() {
    let scratch = Scratch::with(&[TABLE]);
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let texts = [
        "k,n\n1,x\n2,y",
        "k;n\r\n1;x\r\n2;y\r\n",
        "k\tn\n1\tx\n\n2\ty\n\t\n",
        "k|n\r1|x\r2|y\r",
        "sep=;\nk;n\n1;x\n2;y\n",
        "K\nk;n\n1;x\n2;y\n",
        "Sales\n\n\"k\",\"n\"\r\n\"1\",\"x\"\r\n\"2\",\"y\"",
    ];
    for bytes in
        texts.map(|text| text.as_bytes().to_vec()).into_iter().chain([utf16("\u{feff}k\tn\r\n1\tx\r\n2\ty\r\n")])
    {
        scratch.write("s.csv", &bytes);
        assert_eq!(
            scratch.run("join s.csv t.csv --on K").ok(),
            "k,n,v\n1,x,één\n2,y,\"a,\"\"b\"\"\"\n",
            "{:?}",
            String::from_utf8_lossy(&bytes)
        );
    }
    scratch.write("s.csv", "k\n1\n\n1\n\n\n");
    assert_eq!(scratch.run("join s.csv t.csv --on k").says(0, &["skipped 2 lines"]).out, "k,v\n1,één\n,\n1,één\n");
}

#[test]
fn what_is_ambiguous_is_refused_with_its_cause() {
    let scratch = Scratch::with(&[TABLE, ("d.csv", "k,v\n2024-04-03,x\n")]);
    let cases: [(&[u8], &str, &[&str]); 8] = [
        (b"k\n1,x\n", "t.csv", &["line 2", "cells"]),
        (b"k,n\n1,caf\xe9\n", "t.csv", &["line 2", "--source-encoding"]),
        (b"k,n\n1,\"x\n2,y\n", "t.csv", &["line 2", "never closed"]),
        (b"k,n\n1,\"x\ny\"\n2,\"a\"b\n", "t.csv", &["line 4", "closing quote"]),
        (b"k,n\n1,x,y\n", "t.csv", &["line 2", "3"]),
        (b"k\n03/04/2024\n", "d.csv --type k=date", &["03/04/2024", "%d/%m/%Y"]),
        (b"k\n2024-04-03T00:00:00Z\n", "d.csv --type k=timestamp", &["--timezone"]),
        (b"", "t.csv", &["empty"]),
    ];
    for (source, rest, words) in cases {
        scratch.write("s.csv", source);
        scratch.run(&format!("join s.csv {rest} --on k")).says(1, words);
    }
    scratch.write("s.csv", "k\n03/04/2024\n");
    assert!(scratch.run("join s.csv d.csv --on k --source-type k=date:%d/%m/%Y").ok().ends_with(",x\n"));
    scratch.write("s.csv", "k\n2024-04-02T22:00:00Z\n");
    assert!(scratch.run("join s.csv d.csv --on k --type k=timestamp --timezone Europe/Oslo").ok().ends_with(",x\n"));
}

#[test]
fn every_format_goes_in_and_out_and_keeps_its_values() {
    let lines = "{\"k\":1,\"f\":2.5,\"b\":true,\"s\":\"a\\n\\\"b\"}\n{\"k\":9007199254740993,\"f\":null,\"b\":false,\"s\":\"007\"}\n";
    let scratch = Scratch::with(&[
        ("s.jsonl", lines),
        ("keys.csv", "k\n9007199254740993\n1\n"),
        ("nested.jsonl", "{\"k\":1,\"n\":{\"a\":[1.10]}}\n"),
    ]);
    for ending in ["parquet", "arrow", "jsonl.zst", "csv.gz", "tsv.bz2"] {
        scratch.run(&format!("join s.jsonl keys.csv --on k -o x.{ending}")).ok();
        assert_eq!(
            scratch.run(&format!("join keys.csv x.{ending} --on k")).ok(),
            "k,f,b,s\n9007199254740993,,false,007\n1,2.5,true,\"a\n\"\"b\"\n",
            "{ending}"
        );
    }
    for typed in [
        "x.parquet",
        "x.arrow",
        "- --source-format parquet < <(cat x.parquet)",
        "- --source-format jsonl < <(cat s.jsonl)",
    ] {
        assert_eq!(scratch.run(&format!("join {typed} keys.csv --on k --output-format jsonl")).ok(), lines);
    }
    assert_eq!(
        scratch.run("join nested.jsonl nested.jsonl --on k --output-format jsonl").ok(),
        "{\"k\":1,\"n\":{\"a\":[1.10]},\"n_nested\":{\"a\":[1.10]}}\n"
    );
}

#[test]
fn rejects_and_guards_account_for_every_row() {
    let scratch = Scratch::with(&[TABLE, ("s.csv", "k,n\n1,a\n9,b\n,c\nten,d\nskip,e\n")]);
    let stats = scratch.stats("join s.csv t.csv --on k --type k=int --when \"n != 'e'\" --on-bad-row reject --rejects r.csv --default v=? -o o.csv");
    assert_eq!(scratch.read("o.csv"), "k,n,v\n1,a,één\n9,b,?\n,c,?\nskip,e,\n");
    assert!(scratch.read("r.csv").starts_with("k,n,line,reason\n9,b,3,no match\n,c,4,null key\nten,d,5,"));
    assert!(
        ["hits", "misses", "null_keys", "skipped", "bad_rows"].iter().all(|count| stats["lookups"][0][count] == 1),
        "{stats}"
    );
    scratch.run("join s.csv t.csv --on k --max-miss-rate 0.79 -o never.csv").says(1, &["4 of 5"]);
    scratch.run("join s.csv t.csv --on k --on-miss fail -o never.csv").says(1, &["line 3", "\"9\""]);
    assert!(!scratch.path("never.csv").exists());
    scratch.write("s.csv", "k\n001\n");
    scratch.run("join s.csv t.csv --on k").says(0, &["as int"]);
}

#[test]
fn input_past_a_limit_is_refused_under_a_cap_on_memory() {
    let scratch = Scratch::with(&[TABLE]);
    let capped = |arguments: &str| {
        scratch.shell(&format!("ulimit -v 2000000; exec timeout 60 lookaside join {arguments} t.csv --on k"))
    };
    scratch.write("key.csv", format!("k\n{}\n", "x".repeat(8193)));
    capped("key.csv").says(1, &["8 KiB"]);
    scratch.write("wide.csv", format!("k{}\n", ",c".repeat(16_384)));
    capped("wide.csv").says(1, &["16384"]);
    capped("<(echo k,n; yes | tr -d '\\n')").says(1, &["longer than"]);
    let nested = |depth| format!("t.csv --when '{}k = 1{}'", "(".repeat(depth), ")".repeat(depth));
    capped(&nested(120)).ok();
    [200, 9000].into_iter().for_each(|depth| drop(capped(&nested(depth)).says(2, &["128"])));
    capped(&format!("t.csv --when 'k{} > 0'", "+1".repeat(9000))).says(2, &["128"]);
}

#[test]
fn what_would_quietly_go_wrong_is_refused() {
    let scratch = Scratch::with(&[TABLE, ("twice.csv", "k,v\n1,NA\n1,\n")]);
    for options in ["--stats t.csv", "-o o.csv --stats o.csv", "-o o.xlsx", "--filter 'TRIM(k) > TRIM(v)'"] {
        scratch.run(&format!("join t.csv t.csv --on k {options}")).says(2, &[]);
    }
    assert_eq!(scratch.read("t.csv"), TABLE.1);
    scratch.run("join t.csv twice.csv --on k --null NA").ok();
}
