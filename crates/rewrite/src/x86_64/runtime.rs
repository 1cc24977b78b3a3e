//! The counting routines of an instrumented program (`runtime.s`), made ready for one file.

use crate::Address;
use crate::chunk::{Area, Assembled, Chunk, Fixup, Place, Target};
use crate::elf::Elf;
use crate::unwind::encode::describe_leaf;
use hotcold_profile::{Blank, PRIVATE_WORD, TARGET_SLOTS};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    Count,
    Record,
    FirstRun,
    Watch,
    Rescue,
    BeforeAction,
    AfterAction,
    AfterMask,
    Init,
}

const WORDS: u32 = 0x7a7a_7a01;
const BASE: u32 = WORDS + 1;
const TRIED: u32 = WORDS + 2;
const INIT: u32 = WORDS + 3;
const SPAN: u32 = WORDS + 4;
const LAST_BYTES: u32 = WORDS + 5;
const WORDS_BYTES: u32 = WORDS + 6;
const WORDS_OFFSET: u32 = WORDS + 7;
const OPEN_FLAGS: u32 = WORDS + 8;
const CARRIED: u32 = WORDS + 9;
const DESCRIPTION_BYTES: u32 = WORDS + 10;
const TRAILER_BYTES: u32 = WORDS + 11;
const CODE_START: u32 = WORDS + 12;
const WATCHED: u32 = WORDS + 13;

/// `O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC`.
const OPEN: u32 = 0x80902;
const CREATE: u32 = 0x40;

std::arch::global_asm!(
    include_str!("runtime.s"),
    words = const WORDS,
    base = const BASE,
    tried = const TRIED,
    init = const INIT,
    span = const SPAN,
    watched = const WATCHED,
    code_start = const CODE_START,
    last_bytes = const LAST_BYTES,
    words_bytes = const WORDS_BYTES,
    words_offset = const WORDS_OFFSET,
    open_flags = const OPEN_FLAGS,
    carried = const CARRIED,
    description_bytes = const DESCRIPTION_BYTES,
    trailer_bytes = const TRAILER_BYTES,
    private_word = const PRIVATE_WORD,
    slots = const TARGET_SLOTS,
    options(att_syntax)
);

/// The offset of each routine and of their end. The routines follow it.
type Directory = [[u8; 4]; 10];

unsafe extern "C" {
    safe static hotcold_runtime: Directory;
}

fn code() -> &'static [u8] {
    let length = u32::from_le_bytes(hotcold_runtime[9]) as usize;
    // SAFETY: `runtime.s` places that many constant bytes right after the directory.
    unsafe { std::slice::from_raw_parts((&raw const hotcold_runtime).add(1).cast(), length) }
}

impl Routine {
    pub fn offset(self) -> u32 {
        u32::from_le_bytes(hotcold_runtime[self as usize])
    }
}

/// The routines, for a file whose `DT_INIT` is `init`.
/// Given a `trailer`, the program carries its profile, and creates it with that after the words.
pub fn assemble(profile: &Blank, path: &[u8], trailer: Option<&[u8]>, elf: &Elf, init: Address) -> Assembled {
    let mut chunk = Chunk::new(Area::Hot, 64);
    chunk.bytes.extend(code());
    let words_bytes = (profile.file_bytes - profile.words_offset) as u32;
    for (at, window) in (0..).zip(code().array_windows()) {
        let relative = |target| Fixup::from_end(at, target, 0);
        let number = |value| Fixup::from_anchor(at, Target::Fixed(value), 0);
        chunk.fixups.push(match u32::from_le_bytes(*window) {
            WORDS => relative(Target::Word(0)),
            BASE => relative(Target::Fixed(0)),
            TRIED => relative(Target::Word(words_bytes / 8)),
            INIT => relative(Target::Fixed(init)),
            SPAN => number(elf.code.end),
            CODE_START => number(elf.code.start),
            WATCHED => number(elf.watchable_code().end),
            LAST_BYTES => number(profile.file_bytes as u32 - 16),
            WORDS_BYTES => number(words_bytes),
            WORDS_OFFSET => number(profile.words_offset as u32),
            OPEN_FLAGS => number(OPEN | trailer.map_or(0, |_| CREATE)),
            CARRIED => relative(trailer.map_or(Target::Fixed(0), |_| Target::Chunk(2))),
            DESCRIPTION_BYTES => number(profile.description.len() as u32),
            TRAILER_BYTES => number(trailer.map_or(0, |trailer| trailer.len() as u32)),
            _ => continue,
        });
    }
    chunk.bytes.extend([profile.checksums(), path, &[0]].concat());
    let frames = describe_leaf(Routine::Init.offset());
    let carried =
        trailer.map(|trailer| Chunk { bytes: [&profile.description, trailer].concat(), ..Chunk::new(Area::Tables, 1) });
    Assembled {
        chunks: [chunk, frames].into_iter().chain(carried).collect(),
        fragments: 1,
        descriptions: vec![Place { chunk: 1, offset: 0 }],
        ..Assembled::default()
    }
}
