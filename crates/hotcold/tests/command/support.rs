//! A scratch folder in which shell lines build and run programs.

use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

pub struct Scratch {
    folder: tempfile::TempDir,
    pub environment: Vec<(&'static str, String)>,
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl Scratch {
    /// `hotcold` is on the path, `$CASES` and `$PROGRAMS` are the folders of sources.
    pub fn new() -> Self {
        let tools = Path::new(env!("CARGO_BIN_EXE_hotcold")).parent().unwrap();
        let environment = vec![
            ("PATH", format!("{}:{}", tools.display(), std::env::var("PATH").unwrap())),
            ("CASES", repository("tests/cases/rewrite").display().to_string()),
            ("PROGRAMS", repository("tests/programs").display().to_string()),
        ];
        Self { folder: tempfile::tempdir().unwrap(), environment }
    }

    /// With `./prog` built, and a profile `p` of `./prog ARGUMENTS`.
    pub fn trained(build: &str, arguments: &str) -> Self {
        let scratch = Self::new();
        scratch.must(&format!(
            "{build} -o prog && hotcold instrument prog -o counting --profile p && ./counting {arguments}"
        ));
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// A function that fails the checker is left alone and hotcold succeeds, so every line is watched for that.
    #[track_caller]
    pub fn run(&self, line: &str) -> Output {
        let mut command = Command::new("timeout");
        command.args(["120", "bash", "-c", line]).current_dir(self.folder.path()).stdin(Stdio::null());
        // The flags that built the tests are not for the packages that they build.
        command.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS");
        let output = command.envs(self.environment.iter().cloned()).output().unwrap();
        if output.status.success() {
            for said in [text(&output.stderr), text(&output.stdout)] {
                assert!(!said.contains("failed its check"), "`{line}` succeeded, but said: {said}");
            }
        }
        output
    }

    #[track_caller]
    pub fn must(&self, line: &str) -> String {
        let output = self.run(line);
        assert!(
            output.status.success(),
            "`{line}` failed: {}\n{}{}",
            output.status,
            text(&output.stdout),
            text(&output.stderr)
        );
        text(&output.stdout)
    }

    pub fn behaviour(&self, line: &str) -> (Option<i32>, String) {
        let output = self.run(line);
        (output.status.code(), text(&output.stdout))
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.must(line)).unwrap()
    }

    /// The command must end with one line of error that holds all of `words`, and must not write `out`.
    #[track_caller]
    pub fn refuses(&self, line: &str, words: &[&str]) {
        let output = self.run(line);
        let message = text(&output.stderr);
        let lines: Vec<_> = message.lines().filter(|line| line.split(' ').count() > 4).collect();
        assert_eq!((output.status.code(), lines.len()), (Some(1), 1), "`{line}`: {message}");
        assert!(words.iter().all(|word| lines[0].contains(word)), "`{line}`: {message}");
        assert!(!self.path("out").exists(), "`{line}` wrote its output");
    }
}
