//! Writes the contents of the new segments, and the changes to the old ones.

use super::elf::code_names::Tables;
use super::elf::edit::Editor;
use super::elf::sections::Sections;
use super::fields::{distance_from, patch};
use super::linker::Linker;
use super::names::Name;
use super::program::fdes;
use super::unwind::eh_frame::{CIE_POINTER_OFFSET, write_eh_frame_hdr};
use hotcold_binary::elf::{Section, loader};
use hotcold_binary::{Error, Result};
use hotcold_ids::{AddressRange, OutputAddr};
use hotcold_isa::Routine;
use rayon::prelude::*;
use std::ops::Range;

impl Linker<'_, '_> {
    pub(super) fn fill_new(&self, sections: &Sections, image: &mut [u8]) -> Result<()> {
        self.write_chunks(image)?;
        self.write_eh_frame(image)?;
        self.write_names(sections, image);
        self.write_sframe(image)
    }

    fn part_of<'i>(&self, image: &'i mut [u8], range: Range<OutputAddr>) -> &'i mut [u8] {
        &mut image[self.layout.segments.offset_of(range.start)..][..range.size()]
    }

    /// Cuts the image into one slice for each chunk, so that many threads can write.
    fn write_chunks(&self, image: &mut [u8]) -> Result<()> {
        let mut slices = Vec::with_capacity(self.layout.placed.len());
        let (mut rest, mut consumed) = (image, 0);
        for placed in &self.layout.placed {
            let (offset, size) = (self.layout.segments.offset_of(placed.range.start), placed.range.size());
            let (out, after) = rest[offset - consumed..].split_at_mut(size);
            (rest, consumed) = (after, offset + size);
            slices.push((placed, out));
        }
        let failure = slices.into_par_iter().find_map_first(|(placed, out)| {
            self.write_chunk(placed.unit, &self.units[placed.unit].chunks[placed.chunk], placed.range.start, out).err()
        });
        failure.map_or(Ok(()), Err)
    }

    /// Completes `.eh_frame` around the new FDEs, which are chunks, and writes `.eh_frame_hdr`.
    fn write_eh_frame(&self, image: &mut [u8]) -> Result<()> {
        let (layout, old, start) = (&self.layout, &self.binary.eh_frame, self.layout.eh_frame.start);
        old.copy_to(self.part_of(image, start.spanning(old.bytes.len())), start);
        for cie in &layout.cies {
            let out = self.part_of(image, cie.address.spanning(cie.chunk.contents.bytes.len()));
            self.write_chunk(cie.first_user, &cie.chunk, cie.address, out)?;
        }
        let mut index: Vec<_> = old.fdes.iter().map(|(code, offset)| (code.start.kept(), start + *offset)).collect();
        for (unit, assembled) in self.units.iter_enumerated() {
            let Some(cie) = layout.cie(assembled.personality) else { continue };
            for (fragment, place) in fdes(assembled) {
                let fde = layout.address(unit, place);
                let pointer = fde + CIE_POINTER_OFFSET;
                patch(distance_from(cie, 0), self.part_of(image, pointer.spanning(4)), pointer, pointer.get())?;
                index.push((layout.chunk_address(unit, fragment), fde));
            }
        }
        index.par_sort_unstable();
        let range = layout.segments.eh_frame_hdr.clone();
        write_eh_frame_hdr(self.part_of(image, range.clone()), range.start, start, &index)
    }

    fn write_names(&self, sections: &Sections, image: &mut [u8]) {
        let (layout, segments) = (&self.layout, &self.layout.segments);
        let Some(tables) = Tables::of(&self.binary.elf, layout.names.len()) else { return };
        let place = |name: &Name| (layout.address(name.unit, name.start).spanning(name.size as usize), name.symbol);
        let mut names: Vec<_> = layout.names.iter().map(place).collect();
        names.par_sort_unstable_by_key(|name| name.0.start);
        let offset_of = |table: &Section| {
            segments.offset_of(segments.displacement_of(table.address.into()).unwrap_or(table.address.kept()))
        };
        let section_at = |address: OutputAddr| sections.section_at(address.into());
        tables.write(names.into_iter(), layout.eh_frame.start, section_at, offset_of, image);
    }

    fn write_sframe(&self, image: &mut [u8]) -> Result<()> {
        let Some(sframe) = &self.layout.sframe else { return Ok(()) };
        let range = self.layout.segments.sframe.clone();
        let bytes = sframe.bytes(range.start, |unit, chunk| self.layout.chunk_address(unit, chunk))?;
        self.part_of(image, range).copy_from_slice(&bytes);
        Ok(())
    }

    pub(super) fn edit_old(&self, editor: &mut Editor) -> Result<()> {
        let elf = &self.binary.elf;
        self.forwarding_jumps().try_for_each(|(at, jump)| editor.put(at, jump))?;
        for branch in &self.program.branches {
            let start = branch.instruction.start;
            let field = elf.arch.long_branch_field(elf.bytes(branch.instruction.clone()));
            let field =
                field.ok_or_else(|| Error::Internal(format!("the branch at {start:#x} cannot be redirected")))?;
            editor.patch(start, field, self.copy_of(branch.to))?;
        }
        for (start, field) in loader::uses_of_end(elf) {
            editor.patch(start, field, self.layout.segments.counters.end.align_up(elf.abi().page_bytes))?;
        }
        if self.program.counting.as_ref().is_some_and(|counting| counting.hooks_init) {
            editor.set_dynamic(object::elf::DT_INIT, self.routine(Routine::Init)?)?;
        }
        Ok(())
    }
}
