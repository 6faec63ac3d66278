const PIECES: [&str; 28] = [
    "\"",
    "\"\"",
    ",",
    ";",
    "\t",
    "\n",
    "\r",
    "\r\n",
    "\u{feff}",
    "é",
    "\0",
    "'",
    "(",
    ")",
    "-",
    "=",
    "{",
    "[",
    "\\",
    ":",
    "%",
    "@",
    "/",
    "?",
    "&",
    "e99999",
    "9223372036854775807",
    " NULL ",
];

pub fn cases() -> u64 {
    std::env::var("LOOKASIDE_FUZZ_CASES").map_or(2000, |cases| cases.parse().unwrap())
}

pub fn mutations(seeds: &[&str], mut try_one: impl FnMut(&[u8])) {
    for case in 0..cases() {
        let mut random = fastrand::Rng::with_seed(case);
        let mut bytes = seeds[random.usize(..seeds.len())].as_bytes().to_vec();
        for _ in 0..random.u8(1..4) {
            let (at, other) = (random.usize(..=bytes.len()), seeds[random.usize(..seeds.len())].as_bytes());
            let new = match random.u8(..8) {
                0 => vec![random.u8(..)],
                1 | 2 => Vec::new(),
                3 => other[random.usize(..other.len())..].to_vec(),
                _ => PIECES[random.usize(..PIECES.len())].into(),
            };
            bytes.splice(at..bytes.len().min(at + [0, 0, 1, 3, 99][random.usize(..5)]), new);
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| try_one(&bytes)));
        assert!(outcome.is_ok(), "case {case}: {:?}", String::from_utf8_lossy(&bytes));
    }
}
