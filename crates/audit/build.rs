//! Compiles this crate a second time, as the shared object that `MODULE` holds.

use std::env;
use std::path::Path;
use std::process::Command;

/// It is loaded into every process, so it is small and needs no other library.
const FLAGS: &str = "--edition=2024 --crate-type=cdylib --crate-name=hotcold_audit --cfg=module --cfg=supported \
    --cap-lints=allow -Copt-level=3 -Clto -Ccodegen-units=1 -Cpanic=abort -Cstrip=symbols \
    -Ctarget-feature=-crt-static -Clink-arg=-nostdlib -Clink-arg=-Wl,-z,defs,-z,norelro,-z,noseparate-code";

/// The architectures that have a folder in `src/arch`.
const SUPPORTED: [&str; 1] = ["x86_64"];

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-check-cfg=cfg(module, supported)");
    let variable = |name| env::var(name).expect("Cargo sets this variable");
    let module = Path::new(&variable("OUT_DIR")).join("module.so");
    if !SUPPORTED.contains(&variable("CARGO_CFG_TARGET_ARCH").as_str()) {
        return std::fs::write(module, []).expect("OUT_DIR is writable");
    }
    println!("cargo::rustc-cfg=supported");
    let status = Command::new(variable("RUSTC"))
        .args(FLAGS.split_whitespace())
        .args(["--target", &variable("TARGET")])
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .args(["src/lib.rs", "-o"])
        .arg(module)
        .status();
    assert!(status.is_ok_and(|status| status.success()), "cannot compile the audit module");
}
