//! The ELF header and the program headers must be the original's, with only the changes that the sections call for.

use super::sections::{Pairing, has_flag};
use crate::fault::Fault;
use crate::file::{File, LE, Section, Segment as Header, extent};
use object::elf::{self, ProgramType};
use object::read::elf::{ProgramHeader, SectionHeader};
use std::ops::Range;

const CHANGED: Fault = Fault::Structure("a program header is wrong");
const MISPLACED: Fault = Fault::Structure("a section lies outside its segment, or over other bytes");

#[derive(Clone, PartialEq, Eq)]
struct Segment {
    kind: ProgramType,
    flags: u32,
    offset: u64,
    memory: Range<u64>,
    physical: u64,
    file_bytes: u64,
    alignment: u64,
}

impl Segment {
    fn of(header: &Header) -> Self {
        Self {
            kind: header.p_type(LE),
            flags: header.p_flags(LE).0,
            offset: header.p_offset(LE),
            memory: header.p_vaddr(LE)..header.p_vaddr(LE).wrapping_add(header.p_memsz(LE)),
            physical: header.p_paddr(LE),
            file_bytes: header.p_filesz(LE),
            alignment: header.p_align(LE),
        }
    }

    /// The same kind of segment for other bytes.
    fn at(&self, memory: Range<u64>, offset: u64) -> Self {
        let file_bytes = memory.end.wrapping_sub(memory.start);
        Self { offset, physical: memory.start, file_bytes, memory, ..*self }
    }

    fn over(&self, section: &Section) -> Self {
        self.at(extent(section), section.sh_offset(LE))
    }

    fn readable(kind: ProgramType, alignment: u64) -> Self {
        Self { kind, flags: elf::PF_R.0, offset: 0, memory: 0..0, physical: 0, file_bytes: 0, alignment }
    }
}

/// What the output's sections and its ELF header say of its shape.
struct Shape<'s, 'a> {
    old: &'s File<'a>,
    new: &'s File<'a>,
    pairing: &'s Pairing<'a>,
    /// The program headers, in memory and in the file.
    table: (Range<u64>, u64),
    /// What was put among the original's segments, and what follows them.
    front: &'s [&'a Section],
    behind: &'s [&'a Section],
}

/// Returns the addresses of the program headers.
pub fn check(old: &File, new: &File, pairing: &Pairing) -> Result<Range<u64>, Fault> {
    let (before, after) = (old.header, new.header);
    let (e_phoff, e_phnum, e_shoff, e_shnum) = (after.e_phoff, after.e_phnum, after.e_shoff, after.e_shnum);
    let expected = elf::FileHeader64 { e_phoff, e_phnum, e_shoff, e_shnum, e_shstrndx: after.e_shstrndx, ..*before };
    if object::bytes_of(&expected) != object::bytes_of(after) {
        return Err(Fault::Structure("the ELF header was changed"));
    }

    // Kernels before 5.18 find the program headers by adding their offset to the address of the file's start.
    let first = old.loads().next().ok_or(CHANGED)?;
    let table =
        (first.p_vaddr(LE).wrapping_sub(first.p_offset(LE)) & !(old.abi.page_bytes - 1)).wrapping_add(e_phoff.get(LE));
    let table = (table..table.saturating_add(size_of_val(new.segments) as u64), e_phoff.get(LE));
    let old_end = old.loads().map(|load| Segment::of(load).memory.end).max().unwrap_or(0);
    let (front, behind) = pairing.placed.split_at(pairing.placed.partition_point(|new| new.sh_addr(LE) < old_end));
    let shape = Shape { old, new, pairing, table, front, behind };

    let actual: Vec<_> = new.segments.iter().map(Segment::of).collect();
    let is_actual = |expected: Vec<_>| expected == actual || is_static(old) && with_fewer_headers(expected) == actual;
    if ![true, false].into_iter().filter_map(|separate_code| shape.expected(separate_code)).any(is_actual) {
        return Err(CHANGED);
    }
    shape.check_loads()?;
    shape.check_places()?;
    Ok(shape.table.0)
}

/// A static program at a fixed address needs no `PT_PHDR`, as no dynamic loader has to find it.
fn is_static(file: &File) -> bool {
    file.is_fixed() && file.dynamic.is_empty()
}

/// Without `PT_PHDR`, and with one header for a note of properties and the notes that follow it.
fn with_fewer_headers(mut segments: Vec<Segment>) -> Vec<Segment> {
    segments.retain(|segment| segment.kind != elf::PT_PHDR);
    segments.dedup_by(|next, first| {
        let joins = [first.kind, next.kind] == [elf::PT_NOTE; 2] && first.memory.end == next.memory.start;
        if joins {
            *first = next.at(first.memory.start..next.memory.end, first.offset);
        }
        joins
    });
    segments
}

impl Shape<'_, '_> {
    fn expected(&self, separate_code: bool) -> Option<Vec<Segment>> {
        let (mut out, mut loads) = (Vec::new(), 0);
        let index = self.new.section(".eh_frame_hdr")?;
        for old in self.old.segments.iter().map(Segment::of) {
            match old.kind {
                elf::PT_LOAD => {
                    loads += 1;
                    out.extend(if loads == 1 { self.first_load(old) } else { vec![old] });
                    if loads == self.old.loads().count() {
                        // Old kernels clear only a dynamic loader's last segment, so its `.bss` may now be
                        // stored in the file.
                        let last = out.len() - 1;
                        let actual = self.new.loads().find(|load| load.p_vaddr(LE) == out[last].memory.start)?;
                        if actual.p_filesz == actual.p_memsz {
                            out[last].file_bytes = actual.p_memsz(LE);
                        }
                        out.extend(self.new_loads(separate_code)?);
                    }
                }
                elf::PT_PHDR => out.push(old.at(self.table.0.clone(), self.table.1)),
                elf::PT_GNU_EH_FRAME => out.push(old.over(index)),
                elf::PT_GNU_SFRAME if self.new.section(".hotcold.old.sframe").is_some() => {
                    out.push(old.over(self.new.section(".sframe")?))
                }
                _ => out.push(self.following_sections(old)?),
            }
        }
        if self.old.segment(elf::PT_GNU_EH_FRAME).is_none() {
            out.push(Segment::readable(elf::PT_GNU_EH_FRAME, 4).over(index));
        }
        Some(out)
    }

    /// All sections of a segment move as one, or none does.
    fn following_sections(&self, old: Segment) -> Option<Segment> {
        let within = |section: &Section| old.memory.contains(&section.sh_addr(LE)) && section.sh_size(LE) > 0;
        let Some((first, moved)) = self.pairing.moved().find(|(before, _)| within(before)) else { return Some(old) };
        let shift = |before: &Section, after: &Section| after.sh_addr(LE).wrapping_sub(before.sh_addr(LE));
        let mut all = self.pairing.kept.iter().filter(|(before, _)| within(before));
        let is_whole = all.all(|(before, after)| shift(before, after) == shift(first, moved));
        let end = old.memory.end.wrapping_add(shift(first, moved));
        (is_whole && first.sh_addr(LE) == old.memory.start).then(|| old.at(moved.sh_addr(LE)..end, moved.sh_offset(LE)))
    }

    /// The first segment grows to hold what was put into its page. If the program headers now begin in
    /// its middle, it is cut in two there.
    fn first_load(&self, old: Segment) -> Vec<Segment> {
        let (table, offset) = (&self.table.0, self.table.1);
        let is_in_front = offset < self.old.abi.page_bytes;
        let ends = self.front.iter().map(|section| extent(section).end).chain(is_in_front.then_some(table.end));
        let end = ends.fold(old.memory.end, u64::max);
        if is_in_front && offset != self.old.header.e_phoff.get(LE) {
            vec![old.at(old.memory.start..table.start, old.offset), old.at(table.start..end, offset)]
        } else if end > old.memory.end {
            vec![old.at(old.memory.start..end, old.offset)]
        } else {
            vec![old]
        }
    }

    /// The segments of the new constants, code and counters, each with no more rights than it needs.
    fn new_loads(&self, separate_code: bool) -> Option<Vec<Segment>> {
        let flags = |section: &Section| {
            let flag = |flag, right: elf::ProgramFlags| if has_flag(section, flag) { right.0 } else { 0 };
            let is_writable = has_flag(section, elf::SHF_WRITE) && section.sh_type(LE) == elf::SHT_NOBITS;
            let shared = if separate_code { 0 } else { elf::PF_X.0 };
            elf::PF_R.0 | if is_writable { elf::PF_W.0 } else { flag(elf::SHF_EXECINSTR, elf::PF_X) | shared }
        };
        let load = |run: &[&Section]| {
            let memory = run[0].sh_addr(LE)..extent(run[run.len() - 1]).end;
            let load = Segment { flags: flags(run[0]), ..Segment::readable(elf::PT_LOAD, self.old.abi.page_bytes) };
            let load = load.at(memory, run[0].sh_offset(LE));
            if load.flags & elf::PF_W.0 == 0 { load } else { Segment { file_bytes: 0, ..load } }
        };
        let mut loads: Vec<_> = self.behind.chunk_by(|a, b| flags(a) == flags(b)).map(load).collect();
        if self.table.1 >= self.old.abi.page_bytes {
            let first = loads.first_mut()?;
            *first = first.at(self.table.0.start..first.memory.end, self.table.1);
        }
        Some(loads)
    }

    /// No segment may take a page from the one before it, but for the two halves of the first.
    fn check_loads(&self) -> Result<(), Fault> {
        let page_bytes = self.old.abi.page_bytes;
        let was_so = |load: &Header| self.old.loads().any(|old| object::bytes_of(old) == object::bytes_of(load));
        let loads: Vec<_> = self.new.loads().collect();
        let is_apart = |&[a, b]: &[&Header; 2]| {
            let (before, after) = (Segment::of(a), Segment::of(b));
            let starts_alike = |old: &Header| old.p_vaddr == b.p_vaddr;
            let page = |segment: &Segment| segment.memory.start.wrapping_sub(segment.offset);
            let is_other_half = before.flags == after.flags && page(&before) == page(&after);
            was_so(a) && self.old.loads().any(starts_alike)
                || (after.memory.start % page_bytes == after.offset % page_bytes
                    && before.memory.end <= after.memory.start & !if is_other_half { 0 } else { page_bytes - 1 })
        };
        loads.array_windows().all(is_apart).then_some(()).ok_or(CHANGED)
    }

    /// What is new overlaps nothing, lies in the file where its section says, and has only zeros around it.
    fn check_places(&self) -> Result<(), Fault> {
        let is_mapped = |address: u64, offset: u64, size: u64| {
            let (loaded, stored) =
                (self.new.bytes_at(address), self.new.data.get(offset as usize..).unwrap_or_default());
            size == 0 || std::ptr::eq(loaded.as_ptr(), stored.as_ptr()) && loaded.len() as u64 >= size
        };
        let placed = self.pairing.placed.iter();
        let mut stored = placed.clone().filter(|section| section.sh_type(LE) != elf::SHT_NOBITS);
        let stayed = self.pairing.kept.iter().filter(|(before, after)| before.sh_addr == after.sh_addr);
        let stayed =
            stayed.filter(|(_, after)| after.sh_type(LE) != elf::SHT_NOBITS).map(|(_, after)| (extent(after), false));
        let new = placed.map(|section| extent(section)).chain([self.table.0.clone()]).map(|range| (range, true));
        let mut all: Vec<_> = stayed.chain(new).filter(|(range, _)| !range.is_empty()).collect();
        all.sort_by_key(|(range, _)| range.start);

        let code_start = self.behind.iter().find(|section| has_flag(section, elf::SHF_EXECINSTR));
        let constants = self.behind.first().zip(code_start).map_or(0..0, |(a, b)| a.sh_addr(LE)..b.sh_addr(LE) + 1);
        let fits = |[(before, is_new), (after, is_next_new)]: &[(Range<u64>, bool); 2]| {
            let is_clear = || {
                let gap = self.new.bytes_at(before.end).iter().take((after.start - before.end) as usize);
                !constants.contains(&after.start) || !is_new || gap.copied().all(|byte| byte == 0)
            };
            !is_new && !is_next_new || before.end <= after.start && is_clear()
        };
        let is_right = stored.all(|new| is_mapped(new.sh_addr(LE), new.sh_offset(LE), new.sh_size(LE)))
            && is_mapped(self.table.0.start, self.table.1, self.table.0.end - self.table.0.start)
            && self.table.1 >= size_of_val(self.new.header) as u64
            && all.array_windows().all(fits);
        is_right.then_some(()).ok_or(MISPLACED)
    }
}
