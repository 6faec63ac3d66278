//! Emulated devices. Making one needs root, FUSE and loop devices.

use crate::shell::{scratch, shell, trials};

const LEFT_OVER: &str = "{ losetup --all; cat /proc/mounts; ls -d $PWD/tmp/*; } 2> /dev/null | grep $PWD/tmp/ || true";

#[test]
fn a_device_is_labelled_has_its_own_figures_and_is_gone_however_its_command_ends() {
    let can_emulate = rustix::process::geteuid().is_root()
        && ["/dev/fuse", "/dev/loop-control"].iter().all(|path| std::fs::metadata(path).is_ok());
    if !can_emulate {
        return println!("skipped: it needs root, FUSE and loop devices");
    }
    let scratch = scratch();
    let dir = scratch.path();
    let experiment = "question = 'q'\n[workload]\nlookup-rows = 5000\nsource-rows = 50\nsaved = 'cold'\npage-cache = 'bypass'\n\
        [[curve]]\nid = 'a'\ntext = 't'\nresponses = ['r_await']\nengines = ['classic']\nover = { device = ['cloud', 'spinning'] }\n\
        [[curve]]\nid = 'b'\ntext = 't'\nresponses = ['r_await']\ngiven = { place = 'dedicated' }";
    std::fs::write(dir.join("mine.toml"), experiment).unwrap();
    let emulate = "mkdir -p tmp; TMPDIR=$PWD/tmp $ROOT/scripts/emulate cloud --";
    shell(dir, &format!("{emulate} bash -c '$LAB run mine.toml --out r --rounds 1 --cache-disk $LOOKASIDE_EMULATED'"));
    let trials = trials(dir);
    assert_eq!(trials.len(), 2);
    for trial in trials {
        assert!(
            trial["obtained"].contains("device=emulated cloud volume")
                && trial["r_await"].parse::<f64>().unwrap() >= 1.0,
            "{trial:?}"
        );
    }
    assert!(shell(dir, "cat r/GUIDELINES.md").contains("Not tested: it needs an emulated device"));
    assert_eq!(shell(dir, LEFT_OVER), "");
    assert_eq!(shell(dir, &format!("{emulate} bash -c 'exit 7' || echo $?; {LEFT_OVER}")), "7\n");
    let interrupted = "bash -c 'exec 3> $LOOKASIDE_EMULATED/open; kill -INT $PPID; exec sleep 100'";
    let emulate = emulate.replace("$ROOT", "env --default-signal=INT $ROOT");
    assert_eq!(shell(dir, &format!("{emulate} {interrupted} || echo $?; {LEFT_OVER}")), "130\n");
}
