//! Compiles the runtime into an object, and links LLVM 22 statically, which starts faster than the
//! shared library.

use std::process::Command;

const COMPONENTS: [&str; 5] = ["x86", "passes", "irreader", "linker", "bitwriter"];

fn ask(tool: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(tool).args(arguments).output().ok()?;
    let answer = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| answer.trim().to_owned())
}

fn link() -> Option<()> {
    let tool = &std::env::var("DEP_HOTCOLD_IR_LLVM_CONFIG").ok()?;
    println!("cargo::rustc-link-search=native={}", ask(tool, &["--libdir"])?);
    let libraries = ask(tool, &[&["--link-static", "--libs"], &COMPONENTS[..]].concat())?;
    for name in libraries.split(' ').filter_map(|flag| flag.strip_prefix("-l")) {
        // As a `dylib`, an archive comes after all crates on the linker's command line. GNU ld needs
        // that, since the calls into it are in hotcold-ir.
        println!("cargo::rustc-link-lib=dylib:+verbatim=lib{name}.a");
    }
    // Named by version, so that their development packages are not needed.
    let system = ask(tool, &["--link-static", "--system-libs"])?;
    for (flag, file) in [("-lz", "libz.so.1"), ("-lzstd", "libzstd.so.1")] {
        if system.split(' ').any(|given| given == flag) {
            println!("cargo::rustc-link-lib=dylib:+verbatim={file}");
        }
    }
    println!("cargo::rustc-link-lib=dylib:+verbatim=libstdc++.so.6");
    Some(())
}

/// Link-time optimization leaves one object that needs nothing of Rust's own libraries.
fn compile_runtime() -> Option<()> {
    for path in ["src/runtime_root.rs", "src/runtime", "src/protocol.rs", "src/sys"] {
        println!("cargo::rerun-if-changed={path}");
    }
    let variable = |name| std::env::var(name).ok();
    let mut rustc = Command::new(variable("RUSTC")?);
    rustc.args(["src/runtime_root.rs", "--crate-name=runtime", "--crate-type=staticlib", "--edition=2024"]);
    rustc.args(["-Copt-level=2", "-Clto=fat", "-Ccodegen-units=1", "-Cpanic=abort", "-Cforce-unwind-tables=yes"]);
    rustc.args(["-Crelocation-model=pic", "--target", &variable("TARGET")?]);
    rustc.args(["--emit=obj", "-o", &format!("{}/runtime.o", variable("OUT_DIR")?)]);
    rustc.status().ok()?.success().then_some(())
}

fn main() {
    compile_runtime().expect("the runtime compiles");
    if link().is_none() {
        println!(
            "cargo::error=LLVM 22 with its static libraries was not found: \
             install llvm-22-dev, or set LLVM_SYS_221_PREFIX"
        );
    }
}
