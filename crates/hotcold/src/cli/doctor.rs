//! `hotcold doctor`: tries what the other commands need, and names a fix for each thing that fails.

use crate::discover::ptrace;
use crate::process::launch::Launch;
use crate::process::signals::SignalGuard;
use crate::process::sysctl;
use crate::stand_in::{loader, mount};
use crate::ui::output::Format;
use crate::ui::text::one_line;
use anyhow::{Result, bail, ensure};
use std::path::PathBuf;
use std::process::Command;

/// Check stand-ins, namespaces, perf events, huge pages and LLVM, and say how to fix what is missing
#[derive(clap::Args)]
pub struct Arguments {}

#[derive(serde::Serialize)]
struct Check {
    name: &'static str,
    needed_for: &'static str,
    works: bool,
    /// What is wrong, and the fix.
    #[serde(rename = "advice")]
    fault: Option<String>,
}

#[derive(serde::Serialize)]
struct DoctorJson<'a> {
    ready: bool,
    checks: &'a [Check],
}

pub fn run(Arguments {}: Arguments, format: Format) -> Result<()> {
    let check = |name, needed_for, result: Result<()>| Check {
        name,
        needed_for,
        works: result.is_ok(),
        fault: result.err().map(|fault| format!("{fault:#}")),
    };
    let checks = [
        check("stand-ins", "run; optimize and compare, unless the command has {}", stand_ins()),
        check(
            "namespaces",
            "optimize and compare on a statically linked file that COMMAND starts in turn",
            namespaces(),
        ),
        check("perf events", "record", hotcold_sample::probe().map(drop).map_err(Into::into)),
        check("ptrace", "optimize without a FILE, where perf events are refused", ptrace()),
        check("huge pages", "no command; programs that ask for them run faster", huge_pages()),
        check("LLVM", "building the pass plugin and the JIT", llvm()),
    ];
    let [has_stand_ins, _, has_events, has_ptrace, ..] = checks.each_ref().map(|check| check.works);
    let is_ready = has_stand_ins && (has_events || has_ptrace);
    let text = || {
        let lines = checks.each_ref().map(|Check { name, needed_for, fault, .. }| match fault {
            None => format!("ok       {name}\n"),
            Some(fault) => format!("missing  {name}: {}\n         Needed for: {needed_for}.\n", one_line(fault)),
        });
        let next = if is_ready { "hotcold is ready. Start with:\n  hotcold optimize -o fast -- COMMAND\n" } else { "" };
        lines.concat() + next
    };
    format.print(|| DoctorJson { ready: is_ready, checks: &checks }, text)?;
    ensure!(is_ready, "`optimize` needs a fix above, or a FILE and {{}} in its command");
    Ok(())
}

fn stand_ins() -> Result<()> {
    if mount::is_privileged() { Ok(()) } else { loader::ensure_works() }
}

fn namespaces() -> Result<()> {
    /// Kernel settings that forbid a user's namespace: the name, the value that does, and one that does not.
    const SETTINGS: [(&str, &str, &str); 3] = [
        ("user.max_user_namespaces", "0", "15000"),
        ("kernel.unprivileged_userns_clone", "0", "1"),
        ("kernel.apparmor_restrict_unprivileged_userns", "1", "0"),
    ];
    if mount::is_privileged() || mount::has_user_namespaces() {
        return Ok(());
    }
    match SETTINGS.iter().find(|(name, forbidding, _)| sysctl::setting(name).as_deref() == Some(forbidding)) {
        Some((name, _, allowing)) => bail!("allow user namespaces with `sudo sysctl {name}={allowing}`"),
        None => bail!(
            "allow user namespaces (for Docker: --security-opt seccomp=unconfined --security-opt apparmor=unconfined)"
        ),
    }
}

fn ptrace() -> Result<()> {
    ptrace::run(Launch::idle()?, &mut SignalGuard::new()?).map(drop)
}

fn huge_pages() -> Result<()> {
    const SETTING: &str = "/sys/kernel/mm/transparent_hugepage/enabled";
    let modes = std::fs::read_to_string(SETTING).unwrap_or_default();
    ensure!(!modes.is_empty(), "the kernel shows none; use one with CONFIG_TRANSPARENT_HUGEPAGE, and mount /sys");
    ensure!(!modes.contains("[never]"), "they are turned off; turn them on with `echo madvise | sudo tee {SETTING}`");
    Ok(())
}

/// Looks for LLVM in the same places as the builds of the plugin and the JIT.
fn llvm() -> Result<()> {
    const PREFIX: &str = "LLVM_SYS_221_PREFIX";
    let ask = |program: &PathBuf, question: &str| {
        let answer = Command::new(program).arg(question).output().map(|output| output.stdout);
        String::from_utf8_lossy(&answer.unwrap_or_default()).trim().to_owned()
    };
    let has_headers = |program: PathBuf| {
        ask(&program, "--version").starts_with("22.")
            && PathBuf::from(ask(&program, "--includedir")).join("llvm/IR").is_dir()
    };
    let chosen = std::env::var_os(PREFIX).map(|prefix| PathBuf::from(prefix).join("bin/llvm-config"));
    let is_found = chosen.into_iter().chain(["llvm-config-22".into(), "llvm-config".into()]).any(has_headers);
    ensure!(is_found, "version 22 and its headers were not found; install llvm-22-dev, or set {PREFIX}");
    Ok(())
}
