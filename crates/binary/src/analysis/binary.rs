//! All that is known of a file as a whole, and the questions that later steps ask of it.

use super::landmarks::Landmark;
use super::reference::Reference;
use super::regions::{RegionId, Regions};
use super::scan::Facts;
use crate::elf::probes::TraceProbe;
use crate::elf::relocations::DynamicRelocations;
use crate::elf::{Elf, symbol_address};
use crate::error::SkipReason;
use crate::unwind::{EhFrameSection, Source, Unwind};
use hotcold_ids::{InputAddr, Table, within};
use hotcold_isa::{Arch, Decoder};
use std::ops::Range;

/// Which regions are parts that the compiler split off a function.
#[derive(Default)]
pub(super) struct Parts {
    pub owner: Table<RegionId, RegionId>,
    /// Pairs of a function and a part of it, sorted.
    pub adopted: Vec<(RegionId, RegionId)>,
    pub fragment: Table<RegionId, bool>,
}

/// [`Binary::parse`] makes one.
pub struct Binary<'a> {
    pub elf: Elf<'a>,
    pub eh_frame: EhFrameSection<'a>,
    pub relocations: DynamicRelocations,
    pub regions: Regions,
    pub facts: Table<RegionId, Facts>,
    pub probes: Vec<TraceProbe<'a>>,
    /// Sorted.
    pub(super) references: Vec<Reference>,
    /// The data addresses that code refers to, sorted. A table ends before the next one.
    pub(super) data_starts: Vec<InputAddr>,
    /// Each landmark that an instruction refers to, with that instruction.
    pub(super) landmarks: Vec<(Landmark, InputAddr)>,
    pub(super) parts: Parts,
    /// For each region, why it must stay as it is.
    pub(super) pinned: Table<RegionId, Option<SkipReason>>,
}

impl<'a> Binary<'a> {
    pub fn arch(&self) -> Arch {
        self.elf.arch
    }

    /// The instructions of a range that lies in one section.
    pub fn decode(&self, range: Range<InputAddr>) -> Decoder<'a> {
        self.arch().decode(self.elf.bytes(range.clone()), range.start)
    }

    /// The regions that are functions of their own, not parts of another.
    pub fn functions(&self) -> impl Iterator<Item = RegionId> {
        self.regions.keys().filter(|&region| self.owner(region) == region)
    }

    /// The function that a region belongs to.
    pub fn owner(&self, region: RegionId) -> RegionId {
        self.parts.owner[region]
    }

    pub fn function_at(&self, address: InputAddr) -> Option<RegionId> {
        self.regions.at(address).map(|region| self.owner(region))
    }

    /// The parts that the compiler split off a function.
    pub fn cold_parts(&self, function: RegionId) -> impl Iterator<Item = RegionId> {
        within(&self.parts.adopted, function..function.next(), |pair| pair.0).iter().map(|pair| pair.1)
    }

    /// Whether a region looks like a piece of some function, found or not.
    pub fn is_fragment(&self, region: RegionId) -> bool {
        self.parts.fragment[region]
    }

    pub fn pinned(&self, region: RegionId) -> Option<SkipReason> {
        self.pinned[region]
    }

    /// Keeps the functions at these addresses from being copied or inlined.
    pub fn leave_alone(&mut self, functions: &[InputAddr], reason: SkipReason) {
        for region in functions.iter().filter_map(|&address| self.regions.starting_at(address)) {
            self.pinned[region] = Some(reason);
        }
    }

    /// The regions that refer to a landmark, sorted.
    pub(super) fn users_of(&self, landmark: Landmark) -> Vec<RegionId> {
        let uses = self.landmarks.iter().filter(|found| found.0 == landmark);
        let mut users: Vec<_> = uses.filter_map(|found| self.regions.at(found.1)).collect();
        users.dedup();
        users
    }

    pub fn references_into(&self, range: Range<InputAddr>) -> &[Reference] {
        within(&self.references, range, |reference| reference.to)
    }

    pub fn next_data_start(&self, after: InputAddr) -> InputAddr {
        self.data_starts
            .get(self.data_starts.partition_point(|&start| start <= after))
            .copied()
            .unwrap_or(InputAddr::MAX)
    }

    /// The slot that a call of `target` jumps through, if that is an entry of the procedure linkage table.
    pub fn plt_slot(&self, target: InputAddr) -> Option<InputAddr> {
        self.regions.is_plt(target).then(|| self.arch().stub_slot(self.elf.bytes_at(target), target)).flatten()
    }

    /// The function of this file that a slot receives unless another file overrides it.
    pub fn own_definition(&self, slot: InputAddr) -> Option<InputAddr> {
        let symbol = self.elf.exports.entries.get(*self.relocations.slots.get(&slot)? as usize)?;
        symbol_address(symbol).filter(|_| symbol.st_info.st_type() == object::elf::STT_FUNC)
    }

    /// The symbol whose address the loader puts into a word, if any.
    pub fn slot_name(&self, slot: InputAddr) -> &[u8] {
        let symbol = self.relocations.symbol_at(slot).and_then(|index| self.elf.exports.entries.get(index as usize));
        symbol.map_or(&[], |symbol| self.elf.exports.name(symbol))
    }

    /// The name of the function that a call of `target` runs, here or in another file, if it has one.
    pub fn callee_name(&self, target: InputAddr) -> &[u8] {
        let names = self.elf.name_table();
        match self.regions.starting_at(target).and_then(|region| self.regions[region].symbol) {
            Some(symbol) => names.name(&names.entries[symbol as usize]),
            None => self.import_name(target),
        }
    }

    pub fn pointer_at(&self, place: InputAddr) -> Option<InputAddr> {
        self.relocations.value_at(&self.elf, place)
    }

    /// The unwind data of the parts of one function, which are given by address.
    pub fn unwind(&self, parts: &[RegionId]) -> Result<Unwind<'a>, SkipReason> {
        let parts: Vec<_> = parts.iter().map(|&part| (self.regions.range(part), self.regions[part].fde)).collect();
        Unwind::read(&self.eh_frame, Source { elf: &self.elf, relocations: &self.relocations }, &parts)
    }

    /// The symbol that a call of `target` reaches through the procedure linkage table, if any.
    pub fn import_name(&self, target: InputAddr) -> &[u8] {
        self.plt_slot(target).map_or(&[], |slot| self.slot_name(slot))
    }

    pub fn slot_never_returns(&self, slot: InputAddr) -> bool {
        self.relocations.slots.contains_key(&slot) && never_returns(self.slot_name(slot))
    }

    /// The function of this file that a call of `target` is likely to run.
    pub fn callee(&self, target: InputAddr) -> Option<RegionId> {
        self.regions
            .starting_at(target)
            .or_else(|| self.regions.starting_at(self.own_definition(self.plt_slot(target)?)?))
    }

    pub fn never_returns(&self, target: InputAddr) -> bool {
        match self.regions.starting_at(target) {
            Some(region) => !self.facts[region].returns,
            None => never_returns(self.import_name(target)),
        }
    }
}

/// Library functions that their standards declare not to return.
fn never_returns(name: &[u8]) -> bool {
    matches!(
        name,
        b"abort"
            | b"exit"
            | b"_exit"
            | b"_Exit"
            | b"quick_exit"
            | b"pthread_exit"
            | b"longjmp"
            | b"_longjmp"
            | b"siglongjmp"
            | b"__longjmp_chk"
            | b"__stack_chk_fail"
            | b"__assert_fail"
            | b"_Unwind_Resume"
            | b"__cxa_throw"
            | b"__cxa_rethrow"
            | b"__cxa_bad_cast"
            | b"__cxa_bad_typeid"
            | b"__cxa_throw_bad_array_new_length"
            | b"_ZSt9terminatev"
    ) || name.strip_prefix(b"_ZSt").and_then(|rest| rest.get(2..)).is_some_and(|rest| rest.starts_with(b"__throw_"))
}
