use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_lookaside");

/// An empty folder on the build's own disk, with a cache folder inside it.
pub struct Scratch(tempfile::TempDir);

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.stdin(Stdio::null()).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert!(!err.contains("panicked"), "{err}");
        Self { code: output.status.code(), out, err }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.err);
        self.out
    }

    #[track_caller]
    pub fn says(self, code: i32, words: &[&str]) -> Self {
        assert!(
            self.code == Some(code) && words.iter().all(|word| self.err.contains(word)),
            "wanted {code} and {words:?}; got {:?}: {}",
            self.code,
            self.err
        );
        self
    }
}

/// The linker leaves its output in the kernel's cache in folios of megabytes, and touching a byte of one adds all of it
/// to a process's RSS. Read back from the disk, the program is 6 MiB smaller by that count.
fn drop_binary_from_page_cache() {
    let binary = std::fs::File::open(BINARY).unwrap();
    binary.sync_all().unwrap();
    rustix::fs::fadvise(&binary, 0, None, rustix::fs::Advice::DontNeed).unwrap();
}

impl Scratch {
    pub fn new() -> Self {
        static FIRST: std::sync::Once = std::sync::Once::new();
        FIRST.call_once(drop_binary_from_page_cache);
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn with(files: &[(&str, &str)]) -> Self {
        let scratch = Self::new();
        files.iter().for_each(|(name, contents)| scratch.write(name, contents));
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub fn write_rows(&self, name: &str, header: &str, rows: usize, mut row: impl FnMut(usize) -> String) {
        self.write(name, (0..rows).fold(format!("{header}\n"), |text, number| text + &row(number) + "\n"));
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn names(&self, folder: &str) -> Vec<String> {
        let mut names: Vec<_> = self
            .path(folder)
            .read_dir()
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned())
            .collect();
        names.sort();
        names
    }

    pub fn command(&self, program: &str) -> Command {
        let (mut command, folder) = (Command::new(program), Path::new(BINARY).parent().unwrap().display());
        command
            .current_dir(self.0.path())
            .env("LOOKASIDE_CACHE_DIR", self.path("caches"))
            .env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
        command
    }

    pub fn shell(&self, script: &str) -> Outcome {
        Outcome::of(self.command("bash").args(["-o", "pipefail", "-ec", script]))
    }

    /// Runs statements that have `pa` and `pq` from pyarrow, and returns what they print.
    #[track_caller]
    pub fn python(&self, statements: &str) -> String {
        let lines: Vec<_> = statements.lines().map(str::trim_start).collect();
        let program = format!("import pyarrow as pa, pyarrow.parquet as pq\n{}", lines.join("\n"));
        Outcome::of(self.command("python3").args(["-c", &program])).ok()
    }

    /// `arguments` are split as a shell would.
    pub fn run(&self, arguments: &str) -> Outcome {
        self.shell(&format!("exec lookaside {arguments}"))
    }

    #[track_caller]
    pub fn stats(&self, arguments: &str) -> Value {
        self.run(&format!("{arguments} --stats stats.json")).ok();
        serde_json::from_str(&self.read("stats.json")).unwrap()
    }
}

pub fn rows(text: &str) -> Vec<Vec<String>> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

/// A setting that the test needs. Without it, the test says that it was skipped.
pub fn setting(name: &str) -> Option<String> {
    use std::io::Write;
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    std::env::var(name).inspect_err(|_| drop(writeln!(std::io::stderr(), "skipped {test}: {name} is not set"))).ok()
}
