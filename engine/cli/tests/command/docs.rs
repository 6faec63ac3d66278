//! The commands in the manual, run as they are written.

use crate::scratch::Scratch;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// In a `console` block, each `$` line must succeed and print what follows it, summaries aside.
#[test]
fn console_blocks_print_what_they_show() {
    for page in ["README.md", "docs/guide.md"] {
        let (scratch, text, mut commands) =
            (Scratch::new(), std::fs::read_to_string(format!("{ROOT}/{page}")).unwrap(), 0);
        scratch.shell(&format!("cp -r {ROOT}/examples .")).ok();
        for block in text.split("```console").skip(1).map(|rest| rest.split("```").next().unwrap().replace("\\\n", ""))
        {
            for (command, shown) in block.split("\n$ ").skip(1).map(|step| step.split_once('\n').unwrap_or((step, "")))
            {
                let outcome = scratch.shell(command).says(0, &[]);
                let printed = outcome.out + &outcome.err;
                let mut lines = printed.lines();
                assert!(
                    shown.lines().filter(|line| !line.ends_with(" memory")).all(|line| lines.any(|own| own == line)),
                    "{command}\n{printed}"
                );
                commands += 1;
            }
        }
        assert!(commands > 0);
    }
}

#[test]
fn the_reference_names_every_option_and_every_command_has_an_example() {
    let (scratch, reference) = (Scratch::new(), std::fs::read_to_string(format!("{ROOT}/docs/reference.md")).unwrap());
    for command in ["join", "build", "get", "upsert", "run", "cache", "cache remove", "completions", "man"] {
        let help = scratch.run(&format!("{command} --help")).ok();
        assert!(help.contains("Example"));
        let listing = scratch.run(&format!("{} --help", command.rsplit_once(' ').unwrap_or_default().0)).ok();
        let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
        assert!(words(&listing).contains(&words(help.lines().next().unwrap())), "{help}");
        for option in help
            .split_whitespace()
            .filter(|word| word.starts_with("--"))
            .map(|word| word.trim_end_matches(|c: char| !c.is_alphabetic()))
        {
            assert!(reference.contains(option), "{option}");
        }
    }
    scratch
        .shell("lookaside man man; test -s man/lookaside-join.1; lookaside completions bash | grep -- --on-multiple")
        .ok();
}
