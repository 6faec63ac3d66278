//! Random nights of changes, snapshots and early facts, given to each kind of dimension.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use proptest::prelude::*;

use crate::database::Database;
use crate::scratch::rows;

#[derive(Clone, Copy, PartialEq, Debug)]
enum Load {
    Changes,
    Snapshot,
    Facts,
}

/// The options that every night has.
struct Design {
    has_history: bool,
    has_deleted_flag: bool,
    open_end: &'static str,
    options: String,
}

impl Design {
    fn new(random: &mut Rng) -> Self {
        let (has_history, has_deleted_flag) = (random.u8(..4) > 0, random.bool());
        let open_end = if has_history && random.bool() { "9999-12-31" } else { "" };
        let mut options = "--key k --nulls-match --sequence sk --inferred-flag inferred --type day=date".to_owned();
        options += if has_history { " --effective day --history city --current-flag current" } else { "" };
        options += if has_deleted_flag { " --deleted-flag deleted" } else { "" };
        if !open_end.is_empty() {
            options += &format!(" --open-end {open_end}");
        }
        Self { has_history, has_deleted_flag, open_end, options }
    }

    fn columns(&self) -> String {
        let history = if self.has_history { ",valid_from,valid_to,current" } else { "" };
        format!("sk,k,name,city,inferred{history}{}", if self.has_deleted_flag { ",deleted" } else { "" })
    }
}

/// A row of the dimension, by column, with 1 and 0 for the flags.
type Version = BTreeMap<String, String>;

fn versions(database: &Database, table: &str, design: &Design) -> Vec<Version> {
    let columns = design.columns();
    database.scratch.write("dump.toml", format!("{table}\nselect = '{columns}'"));
    let text = database.scratch.run("run dump.toml").ok();
    let plain = |cell: String| match cell.as_str() {
        "true" | "t" => "1".into(),
        "false" | "f" => "0".into(),
        _ => cell,
    };
    let version = |row: Vec<String>| columns.split(',').map(String::from).zip(row.into_iter().map(plain)).collect();
    let mut all: Vec<Version> = rows(&text).into_iter().map(version).collect();
    all.sort_by_key(|version| version["sk"].parse::<i64>().unwrap());
    all
}

fn day(number: usize) -> String {
    format!("{}-01-01", 2000 + number)
}

/// The name and the city of each live key. Both are empty for an inferred one.
type Live = BTreeMap<String, [String; 2]>;

/// Checks what holds for every dimension, and gives its live keys.
fn live_keys(all: &[Version], design: &Design) -> Live {
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for version in all {
        by_key.entry(&version["k"]).or_default().push(version);
    }
    let mut live = Live::new();
    for (key, own) in by_key {
        let last = own[own.len() - 1];
        let is_deleted = last.get("deleted").is_some_and(|flag| flag == "1");
        let mut is_live = !is_deleted;
        if design.has_history {
            for version in &own {
                let is_open = version["valid_to"] == design.open_end;
                assert_eq!(version["current"] == "1", is_open, "{own:?}");
                assert!(is_open || version["valid_from"] <= version["valid_to"], "{own:?}");
                assert_eq!(version["name"], last["name"], "{own:?}");
            }
            for pair in own.windows(2) {
                assert!(pair[0]["current"] == "0" && pair[0]["valid_to"] <= pair[1]["valid_from"], "{own:?}");
            }
            is_live = last["current"] == "1";
            assert!(!design.has_deleted_flag || is_live != is_deleted, "{own:?}");
        } else {
            assert_eq!(own.len(), 1);
        }
        if is_live {
            live.insert(key.clone(), [last["name"].clone(), last["city"].clone()]);
        }
    }
    live
}

struct Night {
    load: Load,
    /// Rows that are a year or more before those above them.
    has_late_rows: bool,
    text: String,
    keys: BTreeSet<String>,
}

impl Night {
    fn new(random: &mut Rng, today: &mut usize) -> Self {
        let load = *random.choice(&[Load::Changes, Load::Changes, Load::Snapshot, Load::Facts]).unwrap();
        let has_late_rows = load != Load::Snapshot && random.u8(..3) == 0;
        let mut night = Self { load, has_late_rows, text: "k,name,city,day,op\n".into(), keys: BTreeSet::new() };
        *today += random.usize(..2);
        for _ in 0..random.usize(1..14) {
            *today += usize::from(load != Load::Snapshot && random.u8(..3) == 0);
            let time = day(if has_late_rows { today.saturating_sub(random.usize(..4)) } else { *today });
            let key = *random.choice(&["a", "b", "c", "d", "e", ""]).unwrap();
            let op = if load == Load::Changes && random.u8(..4) == 0 { "D" } else { "U" };
            night.text += &format!("{key},n{},c{},{time},{op}\n", random.u8(..2), random.u8(..3));
            night.keys.insert(key.into());
        }
        night
    }

    fn options(&self) -> &'static str {
        match self.load {
            Load::Changes => "--columns name,city --delete-when \"op = 'D'\"",
            Load::Snapshot => {
                "--columns name,city --on-absent delete --max-absent-rate 1 --when \"k IS NULL OR k <> 'e'\""
            }
            Load::Facts => "--columns k --action insert-only",
        }
    }

    /// Follows the rows that say that they changed something. A row in order must leave its key as it says.
    fn apply(&self, output: &str, live: &mut Live, is_all_in_order: bool) {
        for row in rows(output) {
            let [key, name, city, _, op, _, flag] = <[String; 7]>::try_from(row).unwrap();
            let is_applied = flag != "0" || (is_all_in_order && !(self.load == Load::Snapshot && key == "e"));
            match self.load {
                Load::Facts if flag == "1" => assert!(live.insert(key, Default::default()).is_none()),
                Load::Facts => {}
                _ if !is_applied => {}
                _ if op == "D" => assert_eq!(live.remove(&key).is_some(), flag == "4"),
                _ => drop(live.insert(key, [name, city])),
            }
        }
        if self.load == Load::Snapshot {
            live.retain(|key, values| self.keys.contains(key) || values[0].is_empty());
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0, ..Default::default() })]

    #[test]
    fn versions_never_overlap_and_every_kind_of_store_agrees(seed: u64) {
        let random = &mut Rng::with_seed(seed);
        let database = (random.u8(..4) == 0).then(|| Database::postgres("history")).flatten().unwrap_or_else(Database::sqlite);
        let (design, scratch) = (Design::new(random), &database.scratch);
        let stores = [
            "--cache alone",
            "--cache beside --target DB --target-table whole --threads 1 --memory 40MiB",
            "--target DB --target-table keyed",
        ];
        let table = |name| format!("source = '{}'\nsource-table = '{name}'", database.url);
        let tables = ["source = 'cache:alone'".into(), "source = 'cache:beside'".into(), table("whole"), table("keyed")];
        // So many other keys make a target worth asking for single ones, until a snapshot removes them.
        scratch.write_rows("s.csv", "k,name,city,day,op", 1500, |row| format!("other{row},n,c,{},U", day(0)));
        let mut live: Live = (0..1500).map(|row| (format!("other{row}"), ["n".into(), "c".into()])).collect();
        for store in stores {
            database.run(&format!("upsert s.csv {} --columns name,city {store} -o o.csv", design.options)).ok();
        }
        if database.is_postgres {
            database.execute("ANALYZE");
        }

        let (mut today, mut is_all_in_order, mut owners) = (1, true, BTreeMap::new());
        for _ in 0..6 {
            let night = Night::new(random, &mut today);
            is_all_in_order &= !night.has_late_rows;
            scratch.write("s.csv", &night.text);
            let options = format!("{} {} --on-bad-row reject --rejects r.csv", design.options, night.options());
            let run = |store| database.run(&format!("upsert s.csv {options} {store}")).ok();
            let outputs = stores.map(run);
            let story = format!("{options}\n{}{}", night.text, outputs[0]);
            prop_assert!(outputs.iter().all(|output| *output == outputs[0]), "{story}{outputs:?}");
            prop_assert!(!is_all_in_order || rows(&scratch.read("r.csv")).is_empty(), "{story}");
            // A cache beside a target has only the columns of the last upsert.
            let is_whole = |table: &&String| night.load != Load::Facts || !table.contains("beside");
            let all: Vec<_> = tables.iter().filter(is_whole).map(|table| versions(&database, table, &design)).collect();
            prop_assert!(all.iter().all(|own| *own == all[0]), "{story}");

            night.apply(&outputs[0], &mut live, is_all_in_order);
            prop_assert!(live_keys(&all[0], &design) == live, "{story}");
            prop_assert!(all[0].windows(2).all(|pair| pair[0]["sk"] != pair[1]["sk"]), "{story}");
            for row in rows(&outputs[0]).into_iter().filter(|row| row[6] == "1" || row[6] == "3") {
                prop_assert!(owners.insert(row[5].clone(), row[0].clone()).is_none(), "{story}");
            }
            if is_all_in_order && (design.has_history || design.has_deleted_flag) {
                stores.into_iter().for_each(|store| drop(run(store)));
                prop_assert!(versions(&database, &tables[3], &design) == all[0], "repeated: {story}");
            }
        }
    }
}
