//! The counting routines. `runtime.s` is their source, and `runtime.bin` is what it assembles to, so that building
//! hotcold needs no assembler for x86-64. The test below holds the two together.

use crate::model::fixup::{Field, Fixup, FixupKind};
use crate::model::routines::{Placeholder, Routine, Routines};

/// The offset of each [`Routine`] in four bytes, and then their code.
const ASSEMBLED: &[u8] = include_bytes!("runtime.bin");
const DIRECTORY_BYTES: usize = 4 * (Routine::Init as usize + 1);

/// The assembler gives the placeholders the numbers from this one on, which the code holds nowhere else.
const FIRST_MARK: u32 = 0x7a7a_7a01;
/// Each placeholder's symbol. The first five are addresses, which instructions hold as distances from their ends.
const PLACEHOLDERS: [(&str, Placeholder); 14] = [
    ("WORDS", Placeholder::Words),
    ("OWN_PAGE", Placeholder::OwnPage),
    ("BASE", Placeholder::Base),
    ("INIT", Placeholder::Init),
    ("CARRIED", Placeholder::Carried),
    ("CODE_START", Placeholder::CodeStart),
    ("CODE_END", Placeholder::CodeEnd),
    ("WATCHED_END", Placeholder::WatchedEnd),
    ("LAST_BYTES", Placeholder::LastBytes),
    ("WORDS_BYTES", Placeholder::WordsBytes),
    ("WORDS_OFFSET", Placeholder::WordsOffset),
    ("DESCRIPTION_BYTES", Placeholder::DescriptionBytes),
    ("TRAILER_BYTES", Placeholder::TrailerBytes),
    ("OPEN_FLAGS", Placeholder::OpenFlags),
];
const ADDRESSES: usize = 5;

/// `O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC`, and `O_CREAT`.
const OPEN: u32 = 0x80902;
const CREATE: u32 = 0x40;

pub fn routines() -> Routines {
    let code = &ASSEMBLED[DIRECTORY_BYTES..];
    let fixup = |(offset, window): (u32, &[u8; 4])| {
        let number = u32::from_le_bytes(*window).checked_sub(FIRST_MARK)? as usize;
        let (kind, addend) = if number < ADDRESSES { (FixupKind::Relative32, -4) } else { (FixupKind::Absolute32, 0) };
        Some(Fixup { field: Field { offset, kind, addend }, target: PLACEHOLDERS.get(number)?.1 })
    };
    let fixups = (0..).zip(code.array_windows()).filter_map(fixup).collect();
    Routines { code, fixups, open_flags: [OPEN, OPEN | CREATE] }
}

pub fn routine_offset(routine: Routine) -> u32 {
    u32::from_le_bytes(ASSEMBLED.as_chunks().0[routine as usize])
}

/// After a change of `runtime.s`, run this with `UPDATE_RUNTIME=1` to write `runtime.bin` anew.
#[test]
fn the_bytes_are_those_of_the_source() {
    use std::process::Command;
    let (folder, scratch) = (concat!(env!("CARGO_MANIFEST_DIR"), "/src/x86_64"), tempfile::tempdir().unwrap());
    let (object, code) = (scratch.path().join("runtime.o"), scratch.path().join("runtime.bin"));
    let constants = [("PRIVATE_WORD", hotcold_profile::PRIVATE_WORD), ("TARGET_SLOTS", hotcold_profile::TARGET_SLOTS)];
    let symbols = PLACEHOLDERS.iter().map(|placeholder| placeholder.0).zip(FIRST_MARK..).chain(constants);
    let mut assembler = Command::new("llvm-mc-22");
    assembler.args(symbols.map(|(name, value)| format!("--defsym={name}={value}")));
    assembler.args(["-triple=x86_64-linux-gnu", "-filetype=obj", &format!("{folder}/runtime.s"), "-o"]).arg(&object);
    assert!(assembler.status().unwrap().success());
    assert!(
        Command::new("llvm-objcopy-22")
            .arg("--dump-section")
            .arg(format!(".text={}", code.display()))
            .arg(&object)
            .status()
            .unwrap()
            .success()
    );
    if std::env::var_os("UPDATE_RUNTIME").is_some() {
        std::fs::copy(code, format!("{folder}/runtime.bin")).unwrap();
    } else {
        assert!(std::fs::read(code).unwrap() == ASSEMBLED, "runtime.bin is out of date");
    }
}
