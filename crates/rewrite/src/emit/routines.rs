//! Makes the counting routines of an instrumented program ready for one file.

use super::chunk::{Area, Assembled, Chunk, Place, Source, Symbol, Word};
use super::unwind::eh_frame::encode_leaf_fde;
use hotcold_binary::elf::Elf;
use hotcold_ids::{InputAddr, Table};
use hotcold_isa::{Fixup, Placeholder, Routine};
use hotcold_profile::Blank;
use object::elf::{DT_FINI, DT_INIT, DynamicTag, PT_INTERP};

/// The functions for the loader that a routine stands in for, if the file has them.
pub const HOOKS: [(DynamicTag, Routine); 2] = [(DT_INIT, Routine::Init), (DT_FINI, Routine::Fini)];

pub fn hooked_function(elf: &Elf, tag: DynamicTag) -> Option<InputAddr> {
    // Programs are never unloaded.
    let is_needed = tag != DT_FINI || elf.segment(PT_INTERP).is_none();
    elf.dynamic_value(tag).and_then(InputAddr::checked).filter(|_| is_needed)
}

/// The routines for one file. They count into the profile at `path`.
///
/// Given a `trailer`, the program carries a blank profile, and creates the file with the trailer after the words.
pub fn counting_routines(elf: &Elf, profile: &Blank, path: &[u8], trailer: Option<&[u8]>) -> Assembled {
    let routines = elf.arch.routines();
    let mut chunks = Table::new();
    let code = chunks.push_and_get_key(Chunk::new(Area::Hot, 64));
    let fde = chunks.push_and_get_key(encode_leaf_fde(code, elf.arch.routine_offset(Routine::Init)));
    let carried = trailer.map(|trailer| {
        let mut chunk = Chunk::new(Area::Tables, 1);
        chunk.contents.bytes = [&profile.description, trailer].concat();
        chunks.push_and_get_key(chunk)
    });

    // The routines are given the file's base in place of an address that is missing.
    let base = Symbol::Fixed(InputAddr::ZERO);
    let words_bytes = (profile.file_bytes - profile.words_offset) as u32;
    let symbol = |placeholder| match placeholder {
        Placeholder::Words => Symbol::Word(Word::Shared(0)),
        Placeholder::OwnPage => Symbol::Word(Word::Shared(words_bytes / 8)),
        Placeholder::Base => base,
        Placeholder::Init => hooked_function(elf, DT_INIT).map_or(base, Symbol::Fixed),
        Placeholder::Fini => hooked_function(elf, DT_FINI).map_or(base, Symbol::Fixed),
        Placeholder::Carried => carried.map_or(base, Symbol::Chunk),
        Placeholder::CodeStart => Symbol::Fixed(elf.code.start),
        Placeholder::CodeEnd => Symbol::Fixed(elf.code.end),
        Placeholder::WatchedEnd => Symbol::Fixed(elf.watchable_code().end),
        Placeholder::LastBytes => Symbol::Number(profile.file_bytes as u32 - 16),
        Placeholder::WordsBytes => Symbol::Number(words_bytes),
        Placeholder::WordsOffset => Symbol::Number(profile.words_offset as u32),
        Placeholder::DescriptionBytes => Symbol::Number(profile.description.len() as u32),
        Placeholder::TrailerBytes => Symbol::Number(trailer.map_or(0, |trailer| trailer.len() as u32)),
        Placeholder::OpenFlags => Symbol::Number(routines.open_flags[usize::from(trailer.is_some())]),
    };
    let contents = &mut chunks[code].contents;
    contents.bytes = [routines.code, profile.checksums(), path, &[0]].concat();
    contents.fixups =
        routines.fixups.iter().map(|fixup| Fixup { field: fixup.field, target: symbol(fixup.target) }).collect();
    Assembled {
        source: Source::CountingRoutines,
        chunks,
        fragments: 1,
        fdes: vec![Place { chunk: fde, offset: 0 }],
        ..Assembled::default()
    }
}
