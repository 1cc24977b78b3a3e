//! The steps from a finished program to the bytes of its file.

use super::chunk::Note;
use super::debug::{DebugInfo, DebugOptions, Debugging};
use super::elf::sections::NewSection;
use super::elf::symbols;
use super::elf::write::Output;
use super::linker::Linker;
use super::manifest;
use super::program::Program;
use hotcold_binary::elf::{SECTION_PREFIX, probes};
use hotcold_binary::{Binary, Result};
use hotcold_ids::within;
use hotcold_profile::origins;

/// The bytes of an output file.
pub type Image = memmap2::MmapMut;

/// Gives every chunk its address, makes the sections that describe the new code, and fills the file.
pub fn link(binary: &Binary, program: &Program, debug: &DebugOptions) -> Result<(Image, DebugInfo)> {
    let linker = Linker::new(binary, program)?;
    let (mut symbols, manifest) =
        rayon::join(|| symbols::extend(binary, linker.fragments()), || manifest::write(&linker));
    let mut unloaded = vec![NewSection::unloaded(format!("{SECTION_PREFIX}.manifest"), manifest?)];
    unloaded.extend(origins_section(&linker));
    unloaded.extend(probe_notes(&linker));
    let (debugging, debug_sections) = Debugging::begin(&linker, debug, &mut symbols);
    unloaded.extend(debug_sections);
    // Valgrind looks for lines only within `.text`, and most frames are now in new code.
    let mut sections = linker.layout.sections(&binary.elf, debugging.has_lines());
    sections.extend(unloaded);
    let output = Output::new(&binary.elf, &linker.layout.segments, sections, symbols);
    let mut image =
        output.write(|editor| linker.edit_old(editor), |sections, image| linker.fill_new(sections, image))?;
    let debug_info = debugging.finish(&linker, debug, &mut image);
    Ok((image, debug_info))
}

fn origins_section(linker: &Linker) -> Option<NewSection<'static>> {
    Some(NewSection::unloaded(origins::SECTION.into(), origins::section(linker.program.input?, linker.origins())))
}

/// The input's notes of its trace probes, and one more for each copy of a probe.
fn probe_notes(linker: &Linker) -> Option<NewSection<'static>> {
    let binary = linker.binary;
    let mut notes = binary.elf.section(probes::SECTION).filter(|section| !section.is_loaded())?.bytes.to_vec();
    for (address, note) in linker.notes() {
        if let Note::TraceProbe(old) = note {
            let probes = within(&binary.probes, old.byte(), |probe| probe.at);
            probes.iter().for_each(|probe| probe.repeat_at(address, &mut notes));
        }
    }
    Some(NewSection::unloaded(probes::SECTION.into(), notes))
}

#[cfg(test)]
mod tests {
    use super::super::chunk::{Area, Assembled, Chunk, Place, Source, Symbol};
    use super::*;
    use hotcold_binary::Error;
    use hotcold_ids::InputAddr;
    use hotcold_isa::FixupKind;

    #[test]
    fn a_field_or_a_jump_that_cannot_be_written_fails_the_link() {
        let data = std::fs::read(std::env::current_exe().unwrap()).unwrap();
        let binary = Binary::parse(&data).unwrap();
        let entry = binary.elf.code.start;
        let failure = |kind, forward: InputAddr| {
            let mut chunk = Chunk::new(Area::Hot, 1);
            chunk.contents.field(kind, Symbol::Fixed(entry), 0);
            let function = Assembled {
                source: Source::Function(entry),
                chunks: [chunk].into_iter().collect(),
                fragments: 1,
                forwards: vec![(forward, Place::default())],
                ..Assembled::default()
            };
            let program = Program { functions: vec![function], ..Program::default() };
            link(&binary, &program, &DebugOptions { keep_old: true, ..DebugOptions::default() }).err()
        };
        let assert_names = |error: Option<Error>, address: InputAddr| {
            let address = format!("{address:#x}");
            assert!(matches!(&error, Some(Error::Internal(text)) if text.contains(&address)), "{error:?}");
        };
        assert_eq!(failure(FixupKind::Relative32, entry), None);
        assert_names(failure(FixupKind::Relative8, entry), entry);
        // The first address lies outside the file, and a jump at the second would end outside its segment.
        let last_byte = entry + (binary.elf.bytes_at(entry).len() as u32 - 1);
        for address in [binary.elf.memory_end(), last_byte] {
            assert_names(failure(FixupKind::Relative32, address), address);
        }
    }
}
