//! Compiles this crate a second time, as the shared object that `MODULE` holds.

use std::env;
use std::path::Path;
use std::process::Command;

/// It is loaded into every process, so it is small and needs no other library.
const FLAGS: &str = "--edition=2024 --crate-type=cdylib --crate-name=hotcold_audit --cfg=module --cap-lints=allow \
    -Copt-level=3 -Clto -Ccodegen-units=1 -Cpanic=abort -Cstrip=symbols -Ctarget-feature=-crt-static \
    -Clink-arg=-nostdlib -Clink-arg=-Wl,-z,defs,-z,norelro,-z,noseparate-code";

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-check-cfg=cfg(module)");
    let variable = |name| env::var(name).expect("Cargo sets this variable");
    let status = Command::new(variable("RUSTC"))
        .args(FLAGS.split_whitespace())
        .args(["--target", &variable("TARGET")])
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .args(["src/lib.rs", "-o"])
        .arg(Path::new(&variable("OUT_DIR")).join("module.so"))
        .status();
    assert!(status.is_ok_and(|status| status.success()), "cannot compile the audit module");
}
