//! Finds LLVM 22, and passes its `llvm-config` to dependents as `DEP_HOTCOLD_IR_LLVM_CONFIG`.

use std::process::Command;

const PREFIX: &str = "LLVM_SYS_221_PREFIX";

fn main() {
    println!("cargo::rerun-if-env-changed={PREFIX}");
    let chosen = std::env::var(PREFIX).map(|prefix| format!("{prefix}/bin/llvm-config"));
    let mut tools = chosen.as_deref().into_iter().chain(["llvm-config-22", "llvm-config"]);
    match tools.find(|tool| Command::new(tool).arg("--version").output().is_ok_and(|it| it.stdout.starts_with(b"22.")))
    {
        Some(tool) => println!("cargo::metadata=llvm_config={tool}"),
        None => println!("cargo::error=LLVM 22 was not found: install llvm-22-dev, or set {PREFIX}"),
    }
}
