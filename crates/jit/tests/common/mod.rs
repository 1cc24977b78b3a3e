//! Builds programs and runs them, natively and under the JIT.

#![allow(dead_code, reason = "each test file uses its own part")]

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub const JIT: &str = env!("CARGO_BIN_EXE_hotcold-jit");

/// Every predictor, and every way through the tiers. `--replay` follows the record of the first, and
/// the last finds the code of `ranked` in the cache.
pub const MODES: [&str; 11] = [
    "--speculate none --record record",
    "--speculate block-frequency",
    "--speculate sequence",
    "--speculate ranked",
    "--speculate all",
    "--no-quick-tier",
    "-O0",
    "-O3 --leave-loops-after 2",
    "--leave-loops-after 37",
    "--replay record --no-cache",
    "",
];

/// `main` calls `first` and then `second`. Nothing calls `unused`.
pub const CHAIN: &str = "
define i32 @unused() { ret i32 1 }
define i32 @second() { ret i32 0 }
define i32 @first() { %r = call i32 @second()  ret i32 %r }
define i32 @main() { %r = call i32 @first()  ret i32 %r }";

/// A script that prints the folder in /proc of each compiler that was started in the current folder.
pub const COMPILER: (&str, &str) = (
    "compiler.sh",
    r#"for at in $(grep -lsx hotcold-jit /proc/[0-9]*/comm); do [ "${at%/*}/cwd" -ef . ] && echo "${at%/*}"; done; true"#,
);

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

/// A scratch folder in which shell lines run.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn with(files: &[(&str, &str)]) -> Self {
        let scratch = Self::new();
        for (name, text) in files {
            std::fs::write(scratch.path(name), text).unwrap();
        }
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// `$JIT` is the command, whose cache is `cache/hotcold-jit`. A line that hangs is killed after two minutes.
    pub fn run(&self, line: &str) -> Outcome {
        let mut shell = Command::new("timeout");
        shell.args(["-s", "KILL", "120", "sh", "-c", line]);
        let output =
            shell.env("JIT", JIT).env("XDG_CACHE_HOME", self.path("cache")).current_dir(&self.0).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Outcome { status: output.status.code(), out: text(&output.stdout), err: text(&output.stderr) }
    }

    pub fn must(&self, line: &str) -> Outcome {
        let outcome = self.run(line);
        assert_eq!(outcome.status, Some(0), "{line}: {outcome:?}");
        outcome
    }

    /// Builds `./prog` and its modules from a source file, and gives the JIT's arguments for them.
    ///
    /// Each `build:` line of the file's header that has `$PASSES` makes one module.
    pub fn build(&self, source: &Path) -> String {
        let (text, path) = (std::fs::read_to_string(source).unwrap(), source.display());
        let compiler = match source.extension().unwrap().to_str().unwrap() {
            "rs" => {
                self.must(&format!("rustc --edition 2024 -O -Clto=fat --emit link=prog,llvm-bc=0.bc '{path}'"));
                return "0.bc".into();
            }
            "ll" => {
                self.must(&format!("clang-22 '{path}' -o prog && cp '{path}' 0.ll"));
                return "0.ll".into();
            }
            "cpp" => "clang++-22",
            _ => "clang-22",
        };
        let mut builds: Vec<String> = header(&text, "build")
            .filter(|line| line.contains("$PASSES"))
            .map(|line| line.split(' ').filter(|word| word.starts_with('-') && !matches!(*word, "-c" | "-o")))
            .map(|flags| flags.collect::<Vec<_>>().join(" "))
            .collect();
        if builds.is_empty() {
            builds.push("-O2".into());
        }
        for (index, flags) in builds.iter().enumerate() {
            let compile = format!("{compiler} -w {flags} -c '{path}'");
            self.must(&format!("{compile} -o {index}.o && {compile} -emit-llvm -o {index}.bc"));
        }
        self.must(&format!("{compiler} *.o -rdynamic -lm -o prog"));
        let further: String = (1..builds.len()).map(|index| format!("--extra-module {index}.bc ")).collect();
        further + "0.bc"
    }

    /// Checks that the JIT gives this outcome in every mode. Of `source`, a `run:` line may put
    /// commands before the program, and an `except:` line names a mode that does not apply.
    pub fn expect_in_every_mode(&self, source: &str, modules: &str, expected: &Outcome, what: &str) {
        // A program that ends by `exec` writes none.
        std::fs::write(self.path("record"), "").unwrap();
        for mode in MODES {
            if header(source, "except").all(|excepted| excepted != mode) {
                let outcome = self.run(&format!("{} $JIT --threads 2 {mode} {modules}", preamble(source)));
                assert_eq!(&outcome, expected, "{what} with {mode}");
            }
        }
    }
}

/// What a source file's `run:` line has before the program.
pub fn preamble(source: &str) -> &str {
    header(source, "run").find_map(|line| line.split("./prog").next()).unwrap_or("")
}

/// The values of a source file's `// KEY:` lines.
fn header<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    text.lines().filter_map(move |line| line.strip_prefix("// ")?.strip_prefix(key)?.strip_prefix(": "))
}

pub fn in_crate(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The size of a check: small by default, and larger when the variable says so.
pub fn amount(variable: &str, default: usize) -> usize {
    std::env::var(variable).map_or(default, |text| text.parse().expect(variable))
}

pub fn figure(outcome: &Outcome, name: &str) -> f64 {
    let line = outcome.err.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    line.unwrap().trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap()
}

pub fn expect_message(scratch: &Scratch, arguments: &str, parts: &[&str]) {
    let outcome = scratch.run(&format!("$JIT {arguments}"));
    assert_eq!(outcome.status, Some(1), "{arguments}: {outcome:?}");
    assert!(outcome.err.starts_with("hotcold-jit: "), "{arguments}: {outcome:?}");
    for part in parts {
        assert!(outcome.err.contains(part), "{arguments}: no {part:?} in {outcome:?}");
    }
}
