//! Makes the counting routines of an instrumented program ready for one file.

use super::chunk::{Area, Assembled, Chunk, Place, Source, Symbol, Word};
use super::unwind::eh_frame::encode_leaf_fde;
use hotcold_binary::elf::Elf;
use hotcold_ids::{InputAddr, Table};
use hotcold_isa::{Fixup, Placeholder, Routine};
use hotcold_profile::Blank;

/// The routines, for a file whose own `DT_INIT` is `init`. They count into the profile at `path`.
///
/// Given a `trailer`, the program carries a blank profile, and creates the file with the trailer after the words.
pub fn counting_routines(
    elf: &Elf,
    profile: &Blank,
    path: &[u8],
    trailer: Option<&[u8]>,
    init: Option<InputAddr>,
) -> Assembled {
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
        Placeholder::Init => init.map_or(base, Symbol::Fixed),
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
