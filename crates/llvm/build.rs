//! Compiles the C++ shim against LLVM 22's headers.

use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=shim");
    let tool = std::env::var("DEP_HOTCOLD_IR_LLVM_CONFIG").expect("hotcold-ir has found LLVM");
    let headers = Command::new(tool).arg("--includedir").output().expect("llvm-config runs").stdout;
    let headers = String::from_utf8_lossy(&headers);
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .flags(["-isystem", headers.trim()])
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
