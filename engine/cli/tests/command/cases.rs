use std::collections::HashMap;

use crate::scratch::{BINARY, Outcome, Scratch};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    #[serde(default)]
    upsert: bool,
    source: Option<String>,
    lookup: Option<String>,
    #[serde(default)]
    files: HashMap<String, String>,
    #[serde(default, rename = "windows-1252")]
    windows_1252: Vec<String>,
    command: Option<Vec<String>>,
    args: Vec<String>,
    output: Option<String>,
    exit: Option<i32>,
    #[serde(default)]
    says: Vec<String>,
}

impl Case {
    fn scratch(&self) -> Scratch {
        let scratch = Scratch::new();
        let tables = [("s.csv", &self.source), ("t.csv", &self.lookup)];
        let tables = tables.into_iter().filter_map(|(name, text)| Some((name, text.as_ref()?)));
        for (name, text) in tables.chain(self.files.iter().map(|(name, text)| (name.as_str(), text))) {
            if self.windows_1252.iter().any(|own| own == name) {
                scratch.write(name, Vec::from_iter(text.chars().map(|letter| u8::try_from(letter).unwrap())));
            } else {
                scratch.write(name, text);
            }
        }
        scratch
    }
}

#[test]
fn every_case_gives_its_answer_under_tuned_classic_and_spilling_settings() {
    let cases: HashMap<String, Vec<Case>> = toml::from_str(include_str!("../cases.toml")).unwrap();
    for (case, tuning) in cases["case"]
        .iter()
        .flat_map(|case| ["", "--build insert --probe row --io pread", "--probe spill"].map(|tuning| (case, tuning)))
    {
        let scratch = case.scratch();
        let start = if case.upsert { "upsert s.csv --cache c" } else { "join s.csv t.csv" };
        let start = case.command.clone().unwrap_or(start.split(' ').map(Into::into).collect());
        println!("{} {tuning}", case.name);
        let outcome = Outcome::of(scratch.command(BINARY).args(start).args(&case.args).args(tuning.split_whitespace()));
        let outcome = outcome.says(case.exit.unwrap_or(0), &case.says.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!(outcome.out, case.output.clone().unwrap_or_default());
    }
}
