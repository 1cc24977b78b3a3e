//! Puts the output file together:
//!
//! ```text
//! the input's loaded bytes | new segments | unloaded sections | section headers | payload
//! ```
//!
//! Every new byte lies in a section, so that `strip` can do its work.

use super::edit::Editor;
use super::headers::{Segments, kept_bytes};
use super::room::BUILD_ID;
use super::sections::{NewSection, Sections};
use super::symbols::Symbols;
use hotcold_binary::elf::{Elf, FileHeader, LE, LOADER_TABLES, Section, Symbol};
use hotcold_binary::{Error, Result};
use hotcold_ids::AddressRange;
use memmap2::MmapMut;
use object::elf::SymbolSection;
use object::pod;
use rayon::prelude::*;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

const COPY_BYTES: usize = 4 << 20;

pub struct Output<'o, 'a> {
    elf: &'o Elf<'a>,
    segments: &'o Segments,
    pub sections: Sections<'a>,
}

impl<'o, 'a> Output<'o, 'a> {
    pub fn new(elf: &'o Elf<'a>, segments: &'o Segments, new: Vec<NewSection<'a>>, symbols: Symbols<'a>) -> Self {
        Self { elf, segments, sections: Sections::new(elf, segments, new, symbols) }
    }

    /// Writes the ELF header and its two tables.
    fn write_headers(&self, image: &mut [u8], segments_offset: usize, sections_offset: usize) {
        let segments = self.segments.program_headers(self.elf);
        let mut header: FileHeader = *self.elf.header;
        header.e_phnum.set(LE, segments.len() as u16);
        header.e_phoff.set(LE, segments_offset as u64);
        header.e_shnum.set(LE, self.sections.headers.len() as u16);
        header.e_shoff.set(LE, sections_offset as u64);
        header.e_shstrndx.set(LE, SymbolSection(self.sections.names_index as u16));
        put(image, 0, [pod::bytes_of(&header)]);
        put(image, segments_offset, [pod::bytes_of_slice(&segments)]);
        put(image, sections_offset, [pod::bytes_of_slice(&self.sections.headers)]);
    }

    /// A new image with the unloaded sections and the headers, after `loaded` free bytes. Returns where the
    /// section headers are too.
    fn frame(&mut self, loaded: usize, segments_offset: usize, tail: &[u8]) -> Result<(MmapMut, usize)> {
        let sections_offset = self.sections.place_unloaded(loaded, self.elf.abi().page_bytes).next_multiple_of(8);
        let end = sections_offset + size_of_val(&self.sections.headers[..]);
        let mut image = MmapMut::map_anon(end + tail.len()).map_err(|_| Error::OutOfMemory)?;
        for (header, parts) in self.sections.headers.iter().zip(&self.sections.contents) {
            put(&mut image, header.sh_offset.get(LE) as usize, parts.iter().map(|part| &part[..]));
        }
        put(&mut image, end, [tail]);
        self.write_headers(&mut image, segments_offset, sections_offset);
        Ok((image, sections_offset))
    }

    /// A file with the output's headers, whose loaded sections lie past its end.
    pub fn outline(mut self) -> Result<MmapMut> {
        self.sections.headers.iter_mut().skip(1).for_each(|header| header.sh_offset.set(LE, u32::MAX.into()));
        let table = size_of::<FileHeader>();
        Ok(self.frame(table + self.segments.room.table_bytes as usize, table, &[])?.0)
    }

    /// `edit` changes the old bytes, and `fill` writes the new segments.
    pub fn write(
        mut self,
        edit: impl FnOnce(&mut Editor) -> Result<()>,
        fill: impl FnOnce(&Sections, &mut [u8]) -> Result<()>,
    ) -> Result<MmapMut> {
        let (elf, segments) = (self.elf, self.segments);
        let table = segments.offset_of(segments.table(elf).start);
        // The counters take no room, but their offset must lie within the file.
        let end = if segments.counters.is_empty() { segments.code.end } else { segments.counters.start };
        let (mut image, sections_offset) = self.frame(segments.offset_of(end), table, elf.payload())?;
        put(&mut image, 0, [&elf.data[..kept_bytes(elf)]]);
        let mut editor = Editor { elf, image: &mut image };
        edit(&mut editor)?;
        for (tag, _) in LOADER_TABLES {
            if let Some(address) = elf.dynamic_value(tag).and_then(|address| segments.displacement_of(address)) {
                editor.set_dynamic(tag, address)?;
            }
        }
        for moved in &segments.moves {
            put(&mut image, segments.offset_of(moved.to), [elf.bytes(moved.from.clone())]);
        }
        if let Some(index) = elf.exports.section {
            let table = &mut image[self.sections.header_of(index).sh_offset.get(LE) as usize..];
            if let Ok((symbols, _)) = pod::slice_from_bytes_mut::<Symbol>(table, elf.exports.entries.len()) {
                symbols.iter_mut().for_each(|symbol| self.sections.renumber(symbol));
            }
        }
        fill(&self.sections, &mut image)?;
        self.renew_build_id(&mut image);
        self.write_headers(&mut image, table, sections_offset);
        Ok(image)
    }

    /// Tools pair a file with symbols by its build id, and the original's do not cover the new code.
    fn renew_build_id(&self, image: &mut [u8]) {
        const ID_OFFSET: usize = 16;
        let is_id = |section: &Section| section.name == BUILD_ID.as_bytes() && section.kind == object::elf::SHT_NOTE;
        let Some(index) = self.elf.sections.iter().position(is_id) else { return };
        let Some((&[_, _, _, _, a, b, c, d, ..], old)) =
            self.elf.sections[index].bytes.split_first_chunk::<ID_OFFSET>()
        else {
            return;
        };
        let code = self.segments.offset_of(self.segments.code.start);
        let hash = xxh3_128_with_seed(&image[code..][..self.segments.code.size()], xxh3_64(old)).to_le_bytes();
        let id = &mut image[self.sections.header_of(index).sh_offset.get(LE) as usize + ID_OFFSET..]
            [..old.len().min(u32::from_le_bytes([a, b, c, d]) as usize)];
        id.iter_mut().zip(hash.iter().cycle()).for_each(|(byte, change)| *byte ^= change);
    }
}

fn put<'p>(image: &mut [u8], mut offset: usize, parts: impl IntoIterator<Item = &'p [u8]>) {
    for part in parts {
        image[offset..][..part.len()]
            .par_chunks_mut(COPY_BYTES)
            .zip(part.par_chunks(COPY_BYTES))
            .for_each(|(out, bytes)| out.copy_from_slice(bytes));
        offset += part.len();
    }
}
