//! Real kills. After each, the same command must end as an uninterrupted run does.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Instant;

use crate::scratch::{BINARY, Scratch};

#[test]
fn a_kill_at_a_random_moment_is_made_good_by_the_same_command() {
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(1));
    scratch.write_rows("t.csv", "k,v", 20_000, |row| format!("{},v{row}", row * 7919 % 20_000));
    scratch.write_rows("u.csv", "k,v", 20_000, |row| format!("{},u{row}", row * 7919 % 30_000));
    let stories = [
        ("true", "join u.csv t.csv --on k --cache c -o out/o.csv"),
        ("lookaside build u.csv --key k --cache c", "join u.csv t.csv --on k --cache c -o out/o.csv"),
        ("true", "upsert u.csv --key k --sequence sk --cache c -o out/o.csv"),
        (
            "lookaside upsert t.csv --key k --sequence sk --cache c -o out/o.csv",
            "upsert u.csv --key k --sequence sk --cache c -o out/o.csv --data-cache 64KiB",
        ),
    ];
    for (before, command) in stories {
        scratch
            .shell(&format!("rm -rf caches out start; mkdir caches out start; {before}; cp -r caches out start"))
            .ok();
        let state = || {
            (
                scratch.names("caches"),
                scratch.names("out"),
                scratch.read("out/o.csv"),
                scratch.run("join u.csv cache:c --on k").ok(),
                scratch.run("cache verify c").ok(),
            )
        };
        let started = Instant::now();
        scratch.run(command).ok();
        let (duration, expected, mut kills) = (started.elapsed(), state(), 0);
        while kills < 50 {
            scratch.shell("rm -r caches out; cp -r start/* .").ok();
            let mut child = scratch.command(BINARY).args(command.split(' ')).stderr(Stdio::piped()).spawn().unwrap();
            std::thread::sleep(duration.mul_f64(random.f64()));
            child.kill().unwrap();
            let output = child.wait_with_output().unwrap();
            // A run that has given its summary and removed its note has finished, and only had to exit.
            let has_finished = !output.stderr.is_empty() && !scratch.path("caches/c.run").exists();
            if output.status.signal().is_some() && !has_finished {
                kills += 1;
                scratch.run(command).ok();
            }
            assert!(state() == expected, "{command}");
        }
    }
}

/// Kills `command` at each call in turn of each system call that a commit makes, and runs it again.
pub fn at_every_step(scratch: &Scratch, reset: impl Fn(), command: &str, state: impl Fn() -> String) {
    at_every_step_with(scratch, reset, command, || {}, state);
}

/// The same, with a look at what each kill leaves.
pub fn at_every_step_with(
    scratch: &Scratch,
    reset: impl Fn(),
    command: &str,
    look: impl Fn(),
    state: impl Fn() -> String,
) {
    reset();
    scratch.run(command).ok();
    let (expected, mut kills) = (state(), 0);
    for call in ["fsync", "fdatasync", "linkat", "rename", "unlink", "ftruncate", "sendto", "write"] {
        for nth in 1.. {
            reset();
            if scratch
                .shell(&format!(
                    "strace -qq -o /dev/null -e inject={call}:signal=KILL:when={nth} lookaside {command} --threads 1"
                ))
                .code
                == Some(0)
            {
                break;
            }
            kills += 1;
            look();
            scratch.run(command).ok();
            assert_eq!(state(), expected, "killed at {call} {nth}");
        }
    }
    assert!(kills > 10, "only {kills} kills; is strace allowed here?");
}
