//! Compiles the C++ shim against LLVM 22's headers.

use std::path::PathBuf;
use std::process::Command;

const PREFIX: &str = "LLVM_SYS_221_PREFIX";

fn ask(program: &PathBuf, question: &str) -> Option<String> {
    let output = Command::new(program).arg(question).output().ok()?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

fn main() {
    println!("cargo::rerun-if-changed=shim");
    println!("cargo::rerun-if-env-changed={PREFIX}");
    let chosen = std::env::var_os(PREFIX).map(|prefix| PathBuf::from(prefix).join("bin/llvm-config"));
    let headers = chosen
        .into_iter()
        .chain(["llvm-config-22".into(), "llvm-config".into()])
        .find(|program| ask(program, "--version").is_some_and(|text| text.starts_with("22.")))
        .and_then(|program| ask(&program, "--includedir"));
    let Some(headers) = headers else {
        println!("cargo::error=LLVM 22 was not found: install llvm-22-dev, or set {PREFIX}");
        return;
    };
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .flags(["-isystem", &headers])
        // Rust's LLVM has no type information to refer to.
        .flags(["-fno-rtti", "-fno-exceptions", "-fvisibility-inlines-hidden"])
        .define("NDEBUG", None)
        .define("LLVM_DISABLE_ABI_BREAKING_CHECKS_ENFORCING", "1")
        .opt_level(1)
        .debug(false)
        .files(["shim/passes.cpp", "shim/ir.cpp"])
        .compile("hotcold_shim");
    // Another LLVM lacks some of our symbols; it must get as far as the message that says so.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,lazy");
}
