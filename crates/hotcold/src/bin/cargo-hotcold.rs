//! What Cargo runs for `cargo hotcold`, which is `hotcold cargo`. During that command's builds Cargo
//! also runs it around `rustc`. There it sees the user's flags as Cargo has settled them, from
//! whichever source, and adds to them. It needs only the standard library, so it builds in no time.

#[path = "../cargo/protocol.rs"]
mod protocol;

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

fn main() -> ExitCode {
    let words: Vec<OsString> = env::args_os().skip(1).collect();
    let is_subcommand = words.first().is_none_or(|first| first == "hotcold");
    let ended = match env::var_os(protocol::INNER_WRAPPER) {
        Some(inner) if !is_subcommand => {
            compile([inner].into_iter().filter(|inner| !inner.is_empty()).chain(words).collect())
        }
        _ => env::current_exe().and_then(|own| {
            let start = [own.with_file_name("hotcold").into(), "cargo".into()];
            Err(exec(&[&start, &words[usize::from(is_subcommand).min(words.len())..]].concat()))
        }),
    };
    ended.unwrap_or_else(|error| {
        let _ = writeln!(io::stderr(), "hotcold: {error}");
        ExitCode::FAILURE
    })
}

fn exec(words: &[OsString]) -> io::Error {
    let error = Command::new(&words[0]).args(&words[1..]).exec();
    io::Error::other(format!("cannot run {}: {error}", words[0].display()))
}

fn compile(mut words: Vec<OsString>) -> io::Result<ExitCode> {
    let is_query = words.iter().any(|word| word == "-vV" || word.as_encoded_bytes().starts_with(b"--print"));
    if let Some(plugin) = env::var_os(protocol::PLUGIN).filter(|_| !is_query) {
        let mut load = OsString::from("-Clink-arg=--load-pass-plugin=");
        load.push(plugin);
        words.extend(["-Clinker-plugin-lto".into(), "-Clink-arg=-Xlinker".into(), load]);
    }
    let links = |[flag, kind]: &[OsString; 2]| {
        flag == "--test" || flag == "--crate-type" && (kind == "bin" || kind == "cdylib")
    };
    if is_query || !words.array_windows().any(links) {
        return Err(exec(&words));
    }
    let changed = with_relocations(&words);
    let tried =
        Command::new(&changed[0]).args(&changed[1..]).stdin(Stdio::inherit()).stdout(Stdio::inherit()).output()?;
    if tried.status.success() || !String::from_utf8_lossy(&tried.stderr).contains("linking with `") {
        io::stderr().write_all(&tried.stderr)?;
        return Ok(if tried.status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }
    // Not every linker can keep them, and hotcold can do without.
    writeln!(io::stderr(), "hotcold: linking with --emit-relocs failed; trying without")?;
    Err(exec(&words))
}

/// Relocations need symbols. If those were to be stripped, a mark says so, and it is done to the optimized file.
fn with_relocations(words: &[OsString]) -> Vec<OsString> {
    let (mut changed, mut strip, mut linker_strips) = (Vec::<OsString>::new(), "none", false);
    for word in words {
        let text = word.to_str().unwrap_or_default();
        let is_value = changed.last().is_some_and(|flag| flag == "-C" || flag == "--codegen");
        let option = if is_value { Some(text) } else { text.strip_prefix("-C").or(text.strip_prefix("--codegen=")) };
        match option.and_then(|option| option.split_once('=')) {
            Some(("strip", level)) => strip = level,
            Some(("link-arg" | "link-args" | "link_arg" | "link_args", value))
                if value.split([' ', ',']).any(strips_all) =>
            {
                linker_strips = true;
                let kept: Vec<_> = value.split(' ').map(without_stripping).collect();
                changed.push(format!("{}{}", &text[..text.len() - value.len()], kept.join(" ")).into());
                continue;
            }
            _ => {}
        }
        changed.push(word.clone());
    }
    changed.push("-Clink-arg=-Wl,--emit-relocs".into());
    if linker_strips || strip == "symbols" {
        changed
            .extend(["-Cstrip=debuginfo".into(), format!("-Clink-arg=-Wl,--defsym={}=0", protocol::STRIP_MARK).into()]);
    }
    changed
}

fn strips_all(flag: &str) -> bool {
    flag == "-s" || flag == "--strip-all"
}

/// An argument of the compiler driver, with one that only drops debug information for one that strips all.
fn without_stripping(argument: &str) -> String {
    let flags = argument.split(',').map(|flag| if strips_all(flag) { "--strip-debug" } else { flag });
    if argument == "-s" { "-Wl,--strip-debug".into() } else { flags.collect::<Vec<_>>().join(",") }
}

#[test]
fn stripping_is_put_off_however_it_is_asked_for() {
    let added = "-Clink-arg=-Wl,--emit-relocs";
    let put_off = format!("{added}|-Cstrip=debuginfo|-Clink-arg=-Wl,--defsym={}=0", protocol::STRIP_MARK);
    for (given, expected) in [
        ("-C|strip=debuginfo|-Clink-arg=-static", format!("-C|strip=debuginfo|-Clink-arg=-static|{added}")),
        ("-C|strip=symbols|-Cstrip=none", format!("-C|strip=symbols|-Cstrip=none|{added}")),
        ("--codegen=strip=symbols", format!("--codegen=strip=symbols|{put_off}")),
        ("-C|link-arg=-s", format!("-C|link-arg=-Wl,--strip-debug|{put_off}")),
        ("-Clink-args=-static -s -lm", format!("-Clink-args=-static -Wl,--strip-debug -lm|{put_off}")),
        ("-Clink-arg=-Wl,-O1,--strip-all", format!("-Clink-arg=-Wl,-O1,--strip-debug|{put_off}")),
    ] {
        let words: Vec<OsString> = given.split('|').map(Into::into).collect();
        assert_eq!(with_relocations(&words).join("|".as_ref()), *expected);
    }
}
