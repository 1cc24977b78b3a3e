//! One look at the whole file: where its functions are, and everything that points into them.

mod data;
mod hazards;
pub mod landmarks;
mod parts;
pub mod personality;
mod refusals;
pub mod regions;
mod text_bounds;

use crate::Address;
use crate::elf::probes::{self, TraceProbe};
use crate::elf::relocations::DynamicRelocations;
use crate::elf::{Elf, symbol_address};
use crate::error::{Result, SkipReason};
use crate::unwind::Unwind;
use crate::unwind::frames::FrameSection;
use crate::unwind::lsda::Source;
use crate::x86_64::{inspect, scan};
use landmarks::Landmark;
use rayon::prelude::*;
use regions::{RegionId, Regions};
use std::ops::Range;

/// A mention of a code address. Calls of a function's start are too many to list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub to: Address,
    /// The instruction or the word that mentions it.
    pub from: Address,
    pub kind: Mention,
    /// Where a fixed-address file holds it as a number, which a relocation can confirm.
    pub field: Option<Address>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mention {
    Jump,
    ConditionalJump,
    Call,
    /// A dynamic symbol.
    Export,
    /// An instruction reads or writes there.
    Access,
    /// An instruction certainly takes the address.
    Taken,
    /// An instruction of a fixed-address file holds a number that may be the address.
    Immediate,
    /// Data certainly holds the address.
    Pointer,
    /// Data of a fixed-address file holds a number that may be the address.
    Number,
    /// Data or code holds its distance from some other place.
    Distance,
    /// A section that tools or the program treat as a table of code addresses holds it.
    Listed,
}

/// What a scan of one region's instructions, and of its callers', showed.
#[derive(Clone, Copy, Default)]
pub struct Facts {
    pub instructions: u32,
    pub decodable: bool,
    pub returns: bool,
    pub called: bool,
    /// It reads the flags that its caller left, or a caller reads those that it leaves, against the ABI.
    pub takes_flags: bool,
    pub returns_flags: bool,
    /// It reads or changes its return address, so its callers must stay where they are.
    pub reads_return_address: bool,
    pub may_read_signal_context: bool,
}

impl Facts {
    pub fn passes_flags(self) -> bool {
        self.takes_flags || self.returns_flags
    }
}

pub struct Survey<'a> {
    pub elf: Elf<'a>,
    pub frames: FrameSection<'a>,
    pub relocations: DynamicRelocations,
    pub regions: Regions,
    pub facts: Vec<Facts>,
    pub probes: Vec<TraceProbe<'a>>,
    /// Sorted.
    references: Vec<Reference>,
    /// The data addresses that code mentions, sorted. A table ends before the next one.
    data_starts: Vec<Address>,
    landmarks: Vec<(Landmark, Address)>,
    parts: parts::Parts,
    hazards: hazards::Hazards,
}

impl<'a> Survey<'a> {
    pub fn new(data: &'a [u8]) -> Result<Self> {
        let elf = Elf::parse(data)?;
        refusals::check(&elf)?;
        let (frames, relocations) = rayon::join(|| FrameSection::read(&elf), || DynamicRelocations::read(&elf));
        let frames = frames?;
        let regions = Regions::find(&elf, &frames);
        let (scan, in_data) =
            rayon::join(|| scan::scan(&elf, &regions, &relocations), || data::references(&elf, &relocations));
        let scan::Scan { facts, mut references, mut data_starts, landmarks } = scan;
        references.extend(in_data);
        if !data::apply_static_relocations(&elf, &mut references) {
            data::recognize_return_addresses(&elf, &regions, &mut references);
        }
        data_starts.par_sort_unstable();
        data_starts.dedup();
        let probes = probes::read(&elf);
        let mut survey = Self {
            elf,
            frames,
            relocations,
            regions,
            facts,
            probes,
            references,
            data_starts,
            landmarks,
            parts: parts::Parts::default(),
            hazards: hazards::Hazards::default(),
        };
        let landing_pads = personality::foreign_landing_pads(&survey);
        survey.references.extend(landing_pads);
        survey.references.par_sort_unstable();
        survey.parts = parts::Parts::find(&survey);
        for region in 0..survey.facts.len() {
            survey.facts[region].reads_return_address = survey.facts[region].reads_return_address
                && inspect::touches_return_address(&survey, region as RegionId);
        }
        survey.hazards = hazards::find(&survey)?;
        Ok(survey)
    }

    /// The regions that are functions of their own, not parts of another.
    pub fn functions(&self) -> impl Iterator<Item = RegionId> {
        (0..self.regions.len() as RegionId).filter(|&region| self.owner(region) == region)
    }

    /// The function that a region belongs to.
    pub fn owner(&self, region: RegionId) -> RegionId {
        self.parts.owner[region as usize]
    }

    pub fn function_at(&self, address: Address) -> Option<RegionId> {
        self.regions.at(address).map(|region| self.owner(region))
    }

    /// The parts that the compiler split off a function.
    pub fn cold_parts(&self, function: RegionId) -> impl Iterator<Item = RegionId> {
        within(&self.parts.adopted, function..function + 1, |pair| pair.0).iter().map(|pair| pair.1)
    }

    /// Whether a region looks like a piece of some function, found or not.
    pub fn is_fragment(&self, region: RegionId) -> bool {
        self.parts.fragment[region as usize]
    }

    pub fn pinned(&self, region: RegionId) -> Option<SkipReason> {
        self.hazards.pinned[region as usize]
    }

    /// Keeps the functions at these addresses from being copied or inlined.
    pub fn leave_alone(&mut self, functions: &[Address], reason: SkipReason) {
        for region in functions.iter().filter_map(|&address| self.regions.starting_at(address)) {
            self.hazards.pinned[region as usize] = Some(reason);
        }
    }

    /// The regions that mention a landmark, sorted.
    pub fn users_of(&self, landmark: Landmark) -> Vec<RegionId> {
        let uses = self.landmarks.iter().filter(|found| found.0 == landmark);
        let mut users: Vec<_> = uses.filter_map(|found| self.regions.at(found.1)).collect();
        users.dedup();
        users
    }

    /// Whether a program looks its own dynamic symbols up by hand, and so would meet any that are added.
    pub fn walks_own_symbols(&self) -> bool {
        let tags = [object::elf::DT_SYMTAB, object::elf::DT_GNU_HASH].map(|tag| tag.0 as u64);
        let users = self.users_of(Landmark::DynamicSection);
        // Loaders do so too, to relocate themselves.
        !self.elf.is_static() && users.into_iter().any(|user| inspect::compares_with_any(self, user, &tags))
    }

    pub fn references_into(&self, range: Range<Address>) -> &[Reference] {
        within(&self.references, range, |reference| reference.to)
    }

    pub fn next_data_start(&self, after: Address) -> Address {
        self.data_starts.get(self.data_starts.partition_point(|&start| start <= after)).copied().unwrap_or(Address::MAX)
    }

    /// The slot that a call of `target` jumps through, if that is an entry of the procedure linkage table.
    pub fn plt_slot(&self, target: Address) -> Option<Address> {
        self.regions.is_plt(target).then(|| scan::stub_slot(self.elf.bytes_at(target), target)).flatten()
    }

    /// The function of this file that a slot receives unless another file overrides it.
    pub fn own_definition(&self, slot: Address) -> Option<Address> {
        let symbol = self.elf.exports.entries.get(*self.relocations.slots.get(&slot)? as usize)?;
        symbol_address(symbol).filter(|_| symbol.st_info.st_type() == object::elf::STT_FUNC)
    }

    /// The symbol whose address the loader puts into a word, if any.
    pub fn slot_name(&self, slot: Address) -> &[u8] {
        let symbol = self.relocations.symbol_at(slot).and_then(|index| self.elf.exports.entries.get(index as usize));
        symbol.map_or(&[], |symbol| self.elf.exports.name(symbol))
    }

    /// The name of the function that a call of `target` runs, here or in another file, if it has one.
    pub fn callee_name(&self, target: Address) -> &[u8] {
        let names = regions::name_table(&self.elf);
        match self.regions.starting_at(target).and_then(|region| self.regions[region as usize].symbol) {
            Some(symbol) => names.name(&names.entries[symbol as usize]),
            None => self.import_name(target),
        }
    }

    pub fn pointer_at(&self, place: Address) -> Option<Address> {
        self.relocations.value_at(&self.elf, place)
    }

    /// The unwind data of the parts of one function, which are given by address.
    pub fn unwind(&self, parts: &[RegionId]) -> Result<Unwind<'a>, SkipReason> {
        let parts: Vec<_> =
            parts.iter().map(|&part| (self.regions.range(part), self.regions[part as usize].frame)).collect();
        Unwind::read(&self.frames, Source { elf: &self.elf, relocations: &self.relocations }, &parts)
    }

    /// The symbol that a call of `target` reaches through the procedure linkage table, if any.
    pub fn import_name(&self, target: Address) -> &[u8] {
        self.plt_slot(target).map_or(&[], |slot| self.slot_name(slot))
    }

    pub fn slot_never_returns(&self, slot: Address) -> bool {
        self.relocations.slots.contains_key(&slot) && never_returns(self.slot_name(slot))
    }

    /// The function of this file that a call of `target` is likely to run.
    pub fn callee(&self, target: Address) -> Option<RegionId> {
        self.regions
            .starting_at(target)
            .or_else(|| self.regions.starting_at(self.own_definition(self.plt_slot(target)?)?))
    }

    pub fn never_returns(&self, target: Address) -> bool {
        match self.regions.starting_at(target) {
            Some(region) => !self.facts[region as usize].returns,
            None => never_returns(self.import_name(target)),
        }
    }
}

/// The run of a sorted list whose keys lie in `range`.
pub fn within<T>(sorted: &[T], range: Range<u32>, key: impl Fn(&T) -> u32) -> &[T] {
    let rest = &sorted[sorted.partition_point(|item| key(item) < range.start)..];
    // Most runs are short, so their end is sought from their start.
    let mut reach = 1;
    while reach < rest.len() && key(&rest[reach - 1]) < range.end {
        reach *= 2;
    }
    &rest[..rest[..reach.min(rest.len())].partition_point(|item| key(item) < range.end)]
}

/// Whether a number that could be an address is more likely three letters, or up to two runs of bits.
pub fn is_text_or_mask(number: Address) -> bool {
    number.to_le_bytes()[..3].iter().all(u8::is_ascii_graphic) || (number ^ number << 1).count_ones() <= 4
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
