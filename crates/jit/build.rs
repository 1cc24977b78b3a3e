//! Links LLVM 22 statically: that starts faster than the shared library, and lets the command
//! keep LLVM's destructors from running under its compile threads.

use std::process::Command;

const COMPONENTS: [&str; 6] = ["orcjit", "x86", "passes", "irreader", "linker", "bitwriter"];

fn ask(tool: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(tool).args(arguments).output().ok()?;
    let answer = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| answer.trim().to_owned())
}

fn link() -> Option<()> {
    let chosen = std::env::var("LLVM_SYS_221_PREFIX").map(|at| format!("{at}/bin/llvm-config"));
    let mut tools = (chosen.as_deref().into_iter()).chain(["llvm-config-22", "llvm-config"]);
    let tool = tools.find(|tool| ask(tool, &["--version"]).is_some_and(|v| v.starts_with("22.")))?;

    println!("cargo::rustc-link-search=native={}", ask(tool, &["--libdir"])?);
    let libraries = ask(tool, &[&["--link-static", "--libs"], &COMPONENTS[..]].concat())?;
    for name in libraries.split(' ').filter_map(|flag| flag.strip_prefix("-l")) {
        println!("cargo::rustc-link-lib=static:-bundle={name}");
    }
    // Named by version, so that their development packages are not needed.
    let system = ask(tool, &["--link-static", "--system-libs"])?;
    for (flag, file) in [("-lz", "libz.so.1"), ("-lzstd", "libzstd.so.1")] {
        if system.split(' ').any(|given| given == flag) {
            println!("cargo::rustc-link-lib=dylib:+verbatim={file}");
        }
    }
    println!("cargo::rustc-link-lib=dylib:+verbatim=libstdc++.so.6");
    println!("cargo::rustc-link-arg-bins=-Wl,--wrap=__cxa_atexit");
    Some(())
}

fn main() {
    println!("cargo::rerun-if-env-changed=LLVM_SYS_221_PREFIX");
    if link().is_none() {
        println!(
            "cargo::error=LLVM 22 with its static libraries was not found: \
             install llvm-22-dev, or set LLVM_SYS_221_PREFIX"
        );
    }
}
