//! Finds room for more program headers.
//!
//! The table of program headers follows the ELF header, and sections follow the table. Several tools
//! have a say in how it may grow:
//!
//! - `patchelf` expects the table right behind the ELF header. GNU `strip` puts it there, or at the
//!   start of a later segment.
//! - Kernels before 5.18, and programs, add its offset in the file to the address of the ELF header.
//! - A core dump holds the first page of each file, where tools look for the table and the build id.
//!
//! So the table grows where it is. The loader's tables make way, as only the dynamic section leads to
//! them, and the notes slide within the first page. A note that the program points at, or that may
//! hold a distance, stays: then the table goes behind it, and begins a segment of its own. Only if
//! the first page has no room at all does the table go to the new segments.
//!
//! A static program of glibc has only notes to move, so it may also give up a header that says nothing new.

use hotcold_binary::elf::{Elf, FileHeader, LE, ProgramHeader, Section};
use hotcold_ids::{AddressRange, InputAddr, OutputAddr};
use object::elf;
use std::ops::Range;

pub const BUILD_ID: &str = ".note.gnu.build-id";
/// The size of the section that keeps `strip` from shifting a table behind the notes.
pub const FILLER_BYTES: u32 = 8;
const HEADER_BYTES: u32 = size_of::<ProgramHeader>() as u32;

/// Where the program headers are.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum HeaderTable {
    InPlace,
    /// In the first page, at the first aligned address from this one on.
    Behind(OutputAddr),
    #[default]
    InNewSegment,
}

/// Sections that move as one.
#[derive(Clone)]
pub struct Move {
    pub from: Range<InputAddr>,
    pub to: OutputAddr,
}

/// A section, or the notes that one program header covers.
#[derive(Clone)]
pub struct Group {
    pub range: Range<InputAddr>,
    alignment: u32,
    kind: Kind,
    has_build_id: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Fixed,
    /// Notes or the loader's name, which belong in the first page.
    Sliding,
    LoaderTable,
}

impl Group {
    /// The lowest address from `next` on at which its sections keep their alignment.
    pub fn place_from(&self, next: OutputAddr) -> OutputAddr {
        next + (u64::from(self.range.start).wrapping_sub(next.into()) % u64::from(self.alignment)) as u32
    }
}

#[derive(Default)]
pub struct Room {
    pub table: HeaderTable,
    pub table_bytes: u32,
    /// Whether new constants get a segment that is not executable.
    pub separate_code: bool,
    pub spared: Spared,
    /// What moves within the first page.
    pub slid: Vec<Move>,
    /// What moves to the new constants.
    pub evicted: Vec<Group>,
}

/// The headers of the input that the output does without.
#[derive(Clone, Copy, Default)]
pub struct Spared {
    /// `PT_PHDR`, which tells where a file was loaded. GNU ld gives a static program at a fixed address none.
    pub table: bool,
    /// The first of two `PT_NOTE`, whose notes the second then covers too. Only a loader needs them apart.
    pub first_notes: bool,
}

impl Spared {
    fn of(elf: &Elf) -> Self {
        let is_static_glibc =
            !elf.position_independent && elf.dynamic.is_empty() && elf.section(".note.ABI-tag").is_some();
        let is_notes = |segment: &ProgramHeader| segment.p_type.get(LE) == elf::PT_NOTE;
        let notes = elf.segments.split(|segment| !is_notes(segment)).filter(|run| !run.is_empty()).collect::<Vec<_>>();
        // A note of properties reads the same with either alignment.
        let are_adjacent = match (&notes[..], elf.section(".note.gnu.property").map(Section::range)) {
            ([[first, second]], Some(properties)) => {
                let facts = [first.p_vaddr, second.p_vaddr, second.p_align].map(|value| value.get(LE));
                facts == [properties.start.into(), properties.end.into(), 4]
            }
            _ => false,
        };
        Self {
            table: is_static_glibc && elf.segment(elf::PT_PHDR).is_some(),
            first_notes: is_static_glibc && are_adjacent,
        }
    }
}

/// What the program does with addresses.
pub trait Uses {
    /// Whether code, a relocation or a symbol gives an address in `range`.
    fn refers_to(&self, range: Range<InputAddr>) -> bool;
    /// Whether a word of data that has no relocation may be one.
    fn may_hold(&self, range: Range<InputAddr>) -> bool;
}

/// The start of the first segment, which holds the table.
struct Front {
    table: OutputAddr,
    /// The groups that begin in the first page, by address.
    groups: Vec<Group>,
    /// How far the segment reaches, or may grow.
    limit: OutputAddr,
    page_end: OutputAddr,
}

/// Where the output holds old bytes that do not move.
pub fn kept(range: &Range<InputAddr>) -> Range<OutputAddr> {
    range.start.kept()..range.end.kept()
}

fn overlap(a: &Range<OutputAddr>, b: &Range<OutputAddr>) -> bool {
    a.start < b.end && b.start < a.end
}

impl Room {
    /// A program that is `counting` needs one more segment, for its counters.
    pub fn find(elf: &Elf, counting: bool, uses: &impl Uses) -> Self {
        let has_index = elf.segment(elf::PT_GNU_EH_FRAME).is_some();
        let least = elf.segments.len() as u32 + 1 + u32::from(counting) + u32::from(!has_index);
        let sized = |separate_code: bool, more: u32, spared: Spared| {
            let fewer = u32::from(spared.table) + u32::from(spared.first_notes);
            let table_bytes = (least + u32::from(separate_code) + more - fewer) * HEADER_BYTES;
            Self { table_bytes, separate_code, spared, ..Self::default() }
        };
        let (all, choices) = (Spared::default(), [true, false]);
        let in_place = [all, Spared::of(elf)].into_iter().flat_map(|spared| {
            let front = Front::read(elf, uses, spared);
            choices
                .into_iter()
                .filter_map(move |separate_code| front.as_ref()?.in_place(sized(separate_code, 0, spared)))
        });
        let (keeping, losing): (Vec<_>, Vec<_>) =
            in_place.partition(|room| !room.evicted.iter().any(|group| group.has_build_id));
        let behind = || {
            let front = Front::read(elf, uses, all)?;
            choices.into_iter().find_map(|separate_code| front.behind(sized(separate_code, 1, all)))
        };
        let best = keeping.into_iter().next().or_else(behind).or(losing.into_iter().next());
        best.unwrap_or_else(|| sized(true, 0, all))
    }
}

impl Front {
    fn read(elf: &Elf, uses: &impl Uses, spared: Spared) -> Option<Self> {
        let page_bytes = elf.abi().page_bytes;
        let load = elf.loads.first().filter(|load| load.offset == 0 && load.addresses.start.is_aligned(page_bytes))?;
        let (base, table) = (load.addresses.start.kept(), elf.header.e_phoff.get(LE) as usize);
        let table_end = table + size_of_val(elf.segments);
        let page_end = base + page_bytes;
        if table_end > load.bytes.len().min(page_bytes as usize) {
            return None;
        }

        // The segment may grow into padding, as far as both the file and memory have some.
        let offset = |section: &Section| section.header.sh_offset.get(LE) as usize;
        let filled = || elf.sections.iter().filter(|section| !section.bytes.is_empty());
        let is_own = |section: &Section| section.is_loaded() && load.addresses.contains(&section.address);
        let next_page =
            |address: InputAddr| address.kept().align_down(page_bytes).distance_after(base).unwrap_or(0) as usize;
        let padding_end = match elf.loads.get(1) {
            Some(next) if load.bytes.len() == load.addresses.size() => next_page(next.addresses.start).min(next.offset),
            _ => 0,
        };
        let reach = padding_end.min(page_bytes as usize).max(load.bytes.len());
        let foreign = filled().filter(|section| !is_own(section)).map(offset);
        let limit = foreign.chain([elf.header.e_shoff.get(LE) as usize]).fold(reach, usize::min);

        let mut sections: Vec<_> = filled().filter(|section| is_own(section)).collect();
        sections.sort_by_key(|section| section.address);
        if limit < table_end || sections.first().is_some_and(|first| offset(first) < table_end) {
            return None;
        }
        let mut groups: Vec<Group> = Vec::new();
        for section in sections {
            let shares_header = |last: &&mut Group| {
                let joins = |notes: &ProgramHeader| {
                    let start = notes.p_vaddr.get(LE).saturating_sub(spared.first_notes.into());
                    let end = notes.p_vaddr.get(LE).saturating_add(notes.p_memsz.get(LE));
                    notes.p_type.get(LE) == elf::PT_NOTE
                        && start < last.range.end.into()
                        && end > section.address.into()
                };
                elf.segments.iter().any(joins)
            };
            let group = || Group {
                range: section.range(),
                alignment: section.header.sh_addralign.get(LE).clamp(1, page_bytes.into()) as u32,
                kind: kind(elf, section, uses),
                has_build_id: section.name == BUILD_ID.as_bytes(),
            };
            match groups.last_mut().filter(shares_header) {
                Some(last) => last.join(group()),
                None if section.address.kept() < page_end => groups.push(group()),
                None => break,
            }
        }
        Some(Self { table: base + table as u32, groups, limit: base + limit as u32, page_end })
    }

    fn in_place(&self, room: Room) -> Option<Room> {
        let table = self.table..self.table + room.table_bytes;
        if table.end > self.limit.min(self.page_end) {
            return None;
        }
        // What slides keeps its order, unless the build id would then not fit.
        let is_in_the_way = self.groups.first().is_some_and(|first| first.range.start.kept() < table.end);
        let leading = self.groups.iter().take_while(|group| is_in_the_way && group.kind != Kind::Fixed);
        let mut sliding: Vec<_> = leading.filter(|group| group.kind == Kind::Sliding).collect();
        let is_sliding = |group: &Group| sliding.iter().any(|other| other.range == group.range);
        let staying = self.groups.iter().filter(|group| group.kind != Kind::LoaderTable && !is_sliding(group));
        let staying: Vec<_> = staying.map(|group| kept(&group.range)).collect();
        if staying.iter().any(|range| overlap(range, &table)) {
            return None;
        }
        let (mut slid, mut evicted) = self.slide(&sliding, &staying, &table);
        if evicted.iter().any(|group| group.has_build_id) {
            sliding.sort_by_key(|group| !group.has_build_id);
            (slid, evicted) = self.slide(&sliding, &staying, &table);
        }
        let taken = slid.iter().map(|moved| moved.to.spanning(moved.from.size())).chain([table]);
        taken.for_each(|range| self.evict_tables(&range, &mut evicted));
        Some(Room { table: HeaderTable::InPlace, slid, evicted, ..room })
    }

    /// Gives each group the first free place in the first page. Returns those that find none too.
    fn slide(
        &self,
        groups: &[&Group],
        staying: &[Range<OutputAddr>],
        table: &Range<OutputAddr>,
    ) -> (Vec<Move>, Vec<Group>) {
        let mut taken = [staying, std::slice::from_ref(table)].concat();
        let (mut slid, mut evicted) = (Vec::new(), Vec::new());
        for &group in groups {
            let places = taken.iter().map(|before| {
                let start = group.place_from(before.end);
                start..start.saturating_add(group.range.size() as u32)
            });
            match places.filter(|place| self.is_free(place, &taken)).min_by_key(|place| place.start) {
                Some(place) => {
                    slid.push(Move { from: group.range.clone(), to: place.start });
                    taken.push(place);
                }
                None => evicted.push(group.clone()),
            }
        }
        (slid, evicted)
    }

    fn behind(&self, room: Room) -> Option<Room> {
        let staying = self.groups.iter().filter(|group| group.kind != Kind::LoaderTable);
        let staying: Vec<_> = staying.map(|group| kept(&group.range)).collect();
        let mut places =
            staying.iter().map(|before| before.end..before.end.align_up(8) + room.table_bytes + FILLER_BYTES);
        let place = places.find(|place| self.is_free(place, &staying))?;
        let mut evicted = Vec::new();
        self.evict_tables(&place, &mut evicted);
        Some(Room { table: HeaderTable::Behind(place.start), evicted, ..room })
    }

    fn is_free(&self, place: &Range<OutputAddr>, taken: &[Range<OutputAddr>]) -> bool {
        place.end <= self.limit.min(self.page_end) && !taken.iter().any(|range| overlap(range, place))
    }

    fn evict_tables(&self, place: &Range<OutputAddr>, evicted: &mut Vec<Group>) {
        for group in
            self.groups.iter().filter(|group| group.kind == Kind::LoaderTable && overlap(&kept(&group.range), place))
        {
            if !evicted.iter().any(|other| other.range == group.range) {
                evicted.push(group.clone());
            }
        }
    }
}

impl Group {
    fn join(&mut self, next: Self) {
        self.range.end = next.range.end;
        self.alignment = self.alignment.max(next.alignment);
        self.has_build_id |= next.has_build_id;
        if (self.kind, next.kind) != (Kind::Sliding, Kind::Sliding) {
            self.kind = Kind::Fixed;
        }
    }
}

fn kind(elf: &Elf, section: &Section, uses: &impl Uses) -> Kind {
    let is_interpreter = || {
        elf.segment(elf::PT_INTERP).is_some_and(|segment| {
            (segment.p_vaddr.get(LE), segment.p_filesz.get(LE)) == (section.address.into(), section.bytes.len() as u64)
        })
    };
    if section.kind == elf::SHT_NOTE && holds_no_address(section) || is_interpreter() {
        if uses.refers_to(section.range()) || uses.may_hold(section.range()) { Kind::Fixed } else { Kind::Sliding }
    // These are large, so numbers fall into them by chance. A program would know them by their start.
    } else if elf.is_loader_table(section) && !uses.refers_to(section.address.byte()) {
        Kind::LoaderTable
    } else {
        Kind::Fixed
    }
}

/// Whether all notes of a section are of the kinds that toolchains write, which mean the same anywhere.
fn holds_no_address(section: &Section) -> bool {
    let Ok(mut notes) =
        object::read::elf::NoteIterator::<FileHeader>::new(LE, section.header.sh_addralign.get(LE), section.bytes)
    else {
        return false;
    };
    notes.all(|note| {
        note.is_ok_and(|note| {
            matches!((note.name(), note.n_type(LE).0), (b"GNU", 1 | 3..=5) | (b"FDO" | b"Android", _))
        })
    })
}
