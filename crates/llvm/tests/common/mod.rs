//! Running LLVM's tools with the plugin.
#![allow(dead_code, reason = "each test file uses some of this")]

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

pub fn plugin() -> PathBuf {
    let test = std::env::current_exe().unwrap();
    test.with_file_name("libhotcold_llvm.so")
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// A folder in which shell commands run, with `$PLUGIN` and `$CASES` set.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.0.path().join(name), text).unwrap();
    }

    pub fn attempt(&self, command: &str, variables: &[(&str, &str)]) -> Output {
        Command::new("sh")
            .args(["-ec", command])
            .current_dir(self.0.path())
            .env("PLUGIN", plugin())
            .env("CASES", repository().join("tests/cases/passes"))
            .env_remove("HOTCOLD_OPTIONS")
            .envs(variables.iter().copied())
            .output()
            .unwrap()
    }

    /// Standard output and then standard error, of a command that must succeed.
    pub fn run_with(&self, command: &str, variables: &[(&str, &str)]) -> String {
        let output = self.attempt(command, variables);
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(output.status.success(), "{command} with {variables:?}: {}\n{text}", output.status);
        text
    }

    pub fn run(&self, command: &str) -> String {
        self.run_with(command, &[])
    }
}

#[track_caller]
pub fn assert_contains(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "`{wanted}` is missing from:\n{text}");
}
