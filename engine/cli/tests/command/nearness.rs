//! `near`, `--tolerance` and `within`, on random tables, against Polars and Python's `ipaddress`.

use crate::scratch::Scratch;

const AS_OF: &str = r#"
import random, subprocess, polars as pl
random.seed(1)
for case in range(60):
    span = random.choice([12, 300, 10**6])
    def table(rows):
        return pl.DataFrame({"g": [random.choice("abc") for _ in range(rows)], "t": [random.randint(-span, span) for _ in range(rows)]})
    source, lookup = table(200).with_row_index("n"), table(random.choice([1, 10, 400])).unique().with_row_index("v")
    strategy, operator, choice = random.choice([("nearest", "near", "error"), ("backward", ">=", "last"), ("forward", "<=", "first")])
    distance = random.choice([None, 0, 2, span // 10])
    kind = random.choice(["int", "float", "date", "timestamp"] if span < 10**6 else ["int", "float", "timestamp"])
    typed = {"int": pl.col("t"), "float": pl.col("t") / 4, "date": pl.col("t").cast(pl.Date), "timestamp": (pl.col("t") * 1000).cast(pl.Datetime("us"))}[kind]
    source.with_columns(typed).write_csv("s.csv")
    lookup.with_columns(typed).write_parquet("t.parquet")
    command = ["lookaside", "join", "s.csv", "t.parquet", "--on", "g", f"t {operator} t", "--on-multiple", choice, "--return", "v", "-q", "-o", "o.csv"]
    if distance is not None:
        command += ["--tolerance", {"int": f"{distance}", "float": f"{distance / 4}", "date": f"{distance}d", "timestamp": f"{distance}ms"}[kind]]
    subprocess.run(command + random.choice([[], ["--probe", "spill"], ["--probe", "row"]]), check=True)
    # Polars gives a tie to the higher value, so it is asked about the mirror image.
    sign = -1 if strategy == "nearest" else 1
    left, right = (own.with_columns(pl.col("t") * sign).sort("t") for own in (source, lookup))
    expected = left.join_asof(right, on="t", by="g", strategy=strategy, tolerance=distance, check_sortedness=False).sort("n")
    assert pl.read_csv("o.csv", schema_overrides={"v": pl.Int64})["v"].to_list() == expected["v"].to_list(), command
    print(expected["v"].count())
"#;

const BLOCKS: &str = r#"
import csv, ipaddress, random, subprocess
random.seed(1)
for case in range(20):
    def address():
        kind, bits = random.choice([(ipaddress.IPv4Address, 32), (ipaddress.IPv6Address, 128)])
        return kind(sum(random.getrandbits(1) << bit for bit in [0, 1, 7, 8, 15, bits - 9, bits - 8, bits - 2, bits - 1]))
    def block():
        own = address()
        return ipaddress.ip_network((own, random.choice([random.randint(case % 2, own.max_prefixlen), own.max_prefixlen])), strict=False)
    blocks, addresses = sorted({block() for _ in range(random.choice([3, 40, 400]))}, key=str), [address() for _ in range(300)]
    open("s.csv", "w").write("ip\n" + "".join(f"{random.choice([own, own.exploded])}\n" for own in addresses))
    open("t.csv", "w").write("network,v\n" + "".join(f"{own},{own}\n" for own in blocks))
    command = ["lookaside", "join", "s.csv", "t.csv", "--on", "ip within network", "--return", "v", "-q", "-o", "o.csv"]
    subprocess.run(command + random.choice([[], ["--probe", "spill"], ["--cache", "c"]]), check=True)
    expected = [str(max((own for own in blocks if ip in own), key=lambda own: own.prefixlen, default="")) for ip in addresses]
    assert [row["v"] for row in csv.DictReader(open("o.csv"))] == expected, case
    print(sum(map(bool, expected)))
"#;

/// The program prints how many rows matched in each of its cases.
fn matches_of(program: &str) -> usize {
    let scratch = Scratch::with(&[("program.py", program)]);
    scratch.shell("python3 program.py").ok().lines().map(|line| line.parse::<usize>().unwrap()).sum()
}

#[test]
fn near_and_tolerance_agree_with_polars() {
    assert!((2000..10_000).contains(&matches_of(AS_OF)));
}

#[test]
fn within_agrees_with_ipaddress() {
    assert!((2000..5900).contains(&matches_of(BLOCKS)));
}
