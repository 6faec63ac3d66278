use crate::scratch::{BINARY, Outcome, Scratch};

#[derive(serde::Deserialize)]
struct Case {
    name: String,
    #[serde(default)]
    upsert: bool,
    source: String,
    lookup: Option<String>,
    args: Vec<String>,
    output: Option<String>,
    exit: Option<i32>,
    #[serde(default)]
    says: Vec<String>,
}

#[test]
fn every_case_gives_its_answer_under_tuned_classic_and_spilling_settings() {
    let cases: std::collections::HashMap<String, Vec<Case>> = toml::from_str(include_str!("../cases.toml")).unwrap();
    for (case, tuning) in cases["case"]
        .iter()
        .flat_map(|case| ["", "--build insert --probe row --io pread", "--probe spill"].map(|tuning| (case, tuning)))
    {
        let scratch = Scratch::with(&[("s.csv", &case.source), ("t.csv", case.lookup.as_deref().unwrap_or_default())]);
        let start = if case.upsert { "upsert s.csv --cache c" } else { "join s.csv t.csv" };
        println!("{} {tuning}", case.name);
        let outcome = Outcome::of(
            scratch.command(BINARY).args(start.split(' ')).args(&case.args).args(tuning.split_whitespace()),
        );
        let outcome = outcome.says(case.exit.unwrap_or(0), &case.says.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!(outcome.out, case.output.clone().unwrap_or_default());
    }
}
