//! One parallel pass over all code, for the addresses that it refers to.

use super::flags::needs_flags;
use super::landmarks::{Landmark, Landmarks};
use super::reference::{Reference, ReferenceKind};
use super::regions::{RegionId, Regions};
use crate::elf::Elf;
use crate::elf::relocations::DynamicRelocations;
use hotcold_ids::{InputAddr, Table, within};
use hotcold_isa::{Flags, Flow, Instruction, StackGuess};
use rayon::prelude::*;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

const REGIONS_PER_TASK: usize = 256;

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
    /// It accesses memory at the offset at which a `ucontext_t` has the program counter.
    pub may_read_signal_context: bool,
}

impl Facts {
    pub fn passes_flags(self) -> bool {
        self.takes_flags || self.returns_flags
    }
}

#[derive(Default)]
pub struct Scan {
    pub facts: Table<RegionId, Facts>,
    pub references: Vec<Reference>,
    pub data_starts: Vec<InputAddr>,
    /// Each landmark that is referred to, and by which instruction.
    pub landmarks: Vec<(Landmark, InputAddr)>,
}

struct Scanner<'s, 'a> {
    elf: &'s Elf<'a>,
    regions: &'s Regions,
    relocations: &'s DynamicRelocations,
    landmarks: Landmarks,
    called: Table<RegionId, AtomicBool>,
    returns_flags: Table<RegionId, AtomicBool>,
}

pub fn scan(elf: &Elf, regions: &Regions, relocations: &DynamicRelocations) -> Scan {
    let flags = || regions.iter().map(|_| AtomicBool::new(false)).collect();
    let scanner = Scanner {
        elf,
        regions,
        relocations,
        landmarks: Landmarks::of(elf, relocations),
        called: flags(),
        returns_flags: flags(),
    };
    let known = regions.iter_enumerated().map(|(id, region)| (Some(id), region.range.clone()));
    let stretches: Vec<_> = known.chain(regions.gaps().into_iter().map(|gap| (None, gap))).collect();
    let pieces: Vec<Scan> = (stretches.par_chunks(REGIONS_PER_TASK))
        .map(|chunk| {
            let mut piece = Scan::default();
            chunk.iter().for_each(|(id, range)| scanner.scan(*id, range.clone(), &mut piece));
            piece
        })
        .collect();
    let mut all = Scan::default();
    for piece in pieces {
        all.facts.extend(piece.facts);
        all.references.extend(piece.references);
        all.data_starts.extend(piece.data_starts);
        all.landmarks.extend(piece.landmarks);
    }
    for (id, facts) in all.facts.iter_mut_enumerated() {
        facts.called = scanner.called[id].load(Relaxed);
        facts.returns_flags = scanner.returns_flags[id].load(Relaxed);
    }
    spread_returned_flags(regions, &mut all);
    all
}

/// A function that returns something in the flags may leave that to one that it jumps to.
fn spread_returned_flags(regions: &Regions, scan: &mut Scan) {
    let mut pending: Vec<_> = regions.keys().filter(|&id| scan.facts[id].returns_flags).collect();
    let is_jump = |reference: &&Reference| reference.kind.is_jump();
    let mut jumps: Vec<_> = scan.references.iter().filter(is_jump).map(|jump| (jump.from, jump.to)).collect();
    jumps.sort_unstable();
    while let Some(id) = pending.pop() {
        let targets = within(&jumps, regions.range(id), |jump| jump.0).iter().filter_map(|jump| regions.at(jump.1));
        pending.extend(targets.filter(|&to| !std::mem::replace(&mut scan.facts[to].returns_flags, true)));
    }
}

impl Scanner<'_, '_> {
    fn scan(&self, id: Option<RegionId>, range: Range<InputAddr>, out: &mut Scan) {
        let abi = self.elf.abi();
        let takes_flags = id.is_some() && needs_flags(self.elf, range.start, abi.status_flags);
        let mut facts = Facts { decodable: true, takes_flags, ..Facts::default() };
        // The flags that still come from the last callee.
        let (mut foreign_flags, mut flags_source) = (Flags::NONE, None::<RegionId>);
        let mut runs_on = true;
        let mut stack = StackGuess::default();
        for instruction in self.elf.arch.decode(self.elf.bytes(range.clone()), range.start) {
            facts.reads_return_address |= instruction.seems_to_touch_return_address(&mut stack);
            facts.instructions += 1;
            let kind = instruction.flow();
            if !foreign_flags.is_empty() {
                let jumps_to_reader = || {
                    matches!(kind, Flow::Jump | Flow::Branch)
                        && needs_flags(self.elf, instruction.address(), foreign_flags)
                };
                let reads = instruction.flags_read().intersects(foreign_flags) && !instruction.saves_flags();
                if let Some(callee) = flags_source.filter(|_| reads || jumps_to_reader()) {
                    self.returns_flags[callee].store(true, Relaxed);
                }
                foreign_flags = foreign_flags & !instruction.flags_killed();
            }
            let mut refer = |kind| {
                let to =
                    Some(instruction.target()).filter(|to| self.elf.code.contains(to) && !self.regions.is_plt(*to));
                out.references.extend(to.map(|to| Reference { to, from: instruction.address(), kind, field: None }));
                let landmark = self.landmarks.at(instruction.target());
                out.landmarks.extend(landmark.map(|landmark| (landmark, instruction.address())));
            };
            match kind {
                Flow::Next => {}
                Flow::IndirectCall => foreign_flags = Flags::NONE,
                Flow::Call => {
                    let callee = self.regions.starting_at(instruction.target());
                    match callee {
                        Some(callee) if self.called[callee].load(Relaxed) => {}
                        Some(callee) => self.called[callee].store(true, Relaxed),
                        None => refer(ReferenceKind::Call),
                    }
                    (foreign_flags, flags_source) = (abi.status_flags, callee.or_else(|| self.regions.at(instruction.target())));
                }
                Flow::Jump | Flow::Branch => {
                    if !range.contains(&instruction.target()) {
                        refer(if kind == Flow::Jump { ReferenceKind::Jump } else { ReferenceKind::ConditionalJump });
                        facts.returns = true;
                    }
                    foreign_flags = Flags::NONE;
                }
                Flow::IndirectJump | Flow::Return => (facts.returns, foreign_flags) = (true, Flags::NONE),
                Flow::Invalid => (facts.decodable, facts.returns) = (false, true),
            }
            if !instruction.is_padding() {
                runs_on = matches!(kind, Flow::Next | Flow::Branch) && !instruction.is_trap();
                facts.may_read_signal_context |= instruction.displacement() == abi.context_pc_offset;
                self.note_operands(&instruction, out);
            }
        }
        facts.returns |= runs_on;
        out.facts.extend(id.map(|_| facts));
    }

    fn note_operands(&self, instruction: &Instruction, out: &mut Scan) {
        let from = instruction.address();
        let mut note = |target: u64, kind, field: Option<InputAddr>| match InputAddr::checked(target) {
            Some(to) if self.elf.code.contains(&to) && self.regions.is_code(to) => {
                out.references.push(Reference { to, from, kind, field })
            }
            Some(to) if kind != ReferenceKind::Access && self.elf.is_end_of_text(to) => {
                out.references.push(Reference { to, from, kind, field: None })
            }
            Some(to) => {
                out.data_starts.extend(self.elf.is_constant(to).then_some(to));
                out.landmarks.extend(self.landmarks.at(to).map(|landmark| (landmark, from)));
            }
            None => {}
        };
        let is_fixed = !self.elf.position_independent;
        if let Some(address) = instruction.relative_address() {
            note(address, if instruction.takes_address() { ReferenceKind::Taken } else { ReferenceKind::Access }, None);
            // Position-independent code takes the address of an exported symbol from the global offset table.
            let slot =
                InputAddr::checked(address).filter(|&slot| self.elf.is_got(slot) && instruction.flow() == Flow::Next);
            if let Some(address) = slot.and_then(|slot| self.relocations.value_at(self.elf, slot)) {
                note(address.into(), ReferenceKind::Taken, None);
            }
        } else if is_fixed
            && instruction.displacement() != 0
            && let Some(memory) = instruction.memory()
        {
            let may_be_number = instruction.takes_address() || memory.base.is_some();
            note(
                memory.displacement,
                if may_be_number { ReferenceKind::Immediate } else { ReferenceKind::Access },
                None,
            );
        }
        if is_fixed && let Some((number, offset)) = instruction.wide_immediate() {
            note(number, ReferenceKind::Immediate, Some(from + offset));
        }
    }
}
