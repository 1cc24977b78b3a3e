//! One parallel pass over all code, for the addresses that it mentions.

use super::flags::{STATUS_FLAGS, flags_killed, needs_flags};
use super::{Flow, Operand, decoder, flow, has_memory_operand, is_padding, is_trap, wide_immediate};
use crate::Address;
use crate::elf::relocations::DynamicRelocations;
use crate::elf::{Elf, to_address};
use crate::survey::landmarks::{Landmark, Landmarks};
use crate::survey::regions::{RegionId, Regions};
use crate::survey::{Facts, Mention, Reference, within};
use iced_x86::{Code, Decoder, FlowControl, Instruction, Mnemonic, Register};
use rayon::prelude::*;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Where a signal handler's third argument holds the interrupted instruction's address.
pub const CONTEXT_PC_OFFSET: u64 = 0xa8;
const REGIONS_PER_TASK: usize = 256;

#[derive(Default)]
pub struct Scan {
    pub facts: Vec<Facts>,
    pub references: Vec<Reference>,
    pub data_starts: Vec<Address>,
    /// Each landmark that is mentioned, and by which instruction.
    pub landmarks: Vec<(Landmark, Address)>,
}

struct Scanner<'s, 'a> {
    elf: &'s Elf<'a>,
    regions: &'s Regions,
    relocations: &'s DynamicRelocations,
    landmarks: Landmarks,
    called: Vec<AtomicBool>,
    returns_flags: Vec<AtomicBool>,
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
    let known = (0..).zip(regions.iter()).map(|(id, region)| (Some(id), region.range.clone()));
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
    for (id, facts) in all.facts.iter_mut().enumerate() {
        facts.called = scanner.called[id].load(Relaxed);
        facts.returns_flags = scanner.returns_flags[id].load(Relaxed);
    }
    spread_returned_flags(regions, &mut all);
    all
}

/// A function that returns something in the flags may leave that to one that it jumps to.
fn spread_returned_flags(regions: &Regions, scan: &mut Scan) {
    let mut pending: Vec<_> =
        (0..regions.len() as RegionId).filter(|&id| scan.facts[id as usize].returns_flags).collect();
    let is_jump = |reference: &&Reference| matches!(reference.kind, Mention::Jump | Mention::ConditionalJump);
    let mut jumps: Vec<_> = scan.references.iter().filter(is_jump).map(|jump| (jump.from, jump.to)).collect();
    jumps.sort_unstable();
    while let Some(id) = pending.pop() {
        let targets = within(&jumps, regions.range(id), |jump| jump.0).iter().filter_map(|jump| regions.at(jump.1));
        pending.extend(targets.filter(|&to| !std::mem::replace(&mut scan.facts[to as usize].returns_flags, true)));
    }
}

impl Scanner<'_, '_> {
    fn scan(&self, id: Option<RegionId>, range: Range<Address>, out: &mut Scan) {
        let takes_flags = id.is_some() && needs_flags(self.elf, range.start, STATUS_FLAGS);
        let mut facts = Facts { decodable: true, takes_flags, ..Facts::default() };
        let mut decoder = decoder(self.elf.bytes(range.clone()), range.start);
        let mut instruction = Instruction::default();
        // The flags that still come from the last callee.
        let (mut foreign_flags, mut flags_source) = (0, None::<RegionId>);
        let mut runs_on = true;
        let mut stack = Stack::default();
        while decoder.can_decode() {
            decoder.decode_out(&mut instruction);
            facts.reads_return_address |= stack.step(&instruction);
            facts.instructions += 1;
            let kind = flow(&instruction);
            if foreign_flags != 0 {
                let jumps_to_reader = || {
                    matches!(kind, Flow::Jump | Flow::Branch)
                        && needs_flags(self.elf, instruction.ip32(), foreign_flags)
                };
                let reads =
                    instruction.rflags_read() & foreign_flags != 0 && instruction.mnemonic() != Mnemonic::Pushfq;
                if let Some(callee) = flags_source.filter(|_| reads || jumps_to_reader()) {
                    self.returns_flags[callee as usize].store(true, Relaxed);
                }
                foreign_flags &= !flags_killed(&instruction);
            }
            let mut mention = |kind| {
                let to = to_address(instruction.near_branch_target())
                    .filter(|to| self.elf.code.contains(to) && !self.regions.is_plt(*to));
                out.references.extend(to.map(|to| Reference { to, from: instruction.ip32(), kind, field: None }));
                let landmark = self.landmarks.at(instruction.near_branch_target() as Address);
                out.landmarks.extend(landmark.map(|landmark| (landmark, instruction.ip32())));
            };
            match kind {
                Flow::Next => {}
                Flow::IndirectCall => foreign_flags = 0,
                Flow::Call => {
                    let callee =
                        to_address(instruction.near_branch_target()).and_then(|to| self.regions.starting_at(to));
                    match callee {
                        Some(callee) if self.called[callee as usize].load(Relaxed) => {}
                        Some(callee) => self.called[callee as usize].store(true, Relaxed),
                        None => mention(Mention::Call),
                    }
                    (foreign_flags, flags_source) = (STATUS_FLAGS, callee);
                }
                Flow::Jump | Flow::Branch => {
                    if !(u64::from(range.start)..range.end.into()).contains(&instruction.near_branch_target()) {
                        mention(if kind == Flow::Jump { Mention::Jump } else { Mention::ConditionalJump });
                        facts.returns = true;
                    }
                    foreign_flags = 0;
                }
                Flow::IndirectJump | Flow::Return => (facts.returns, foreign_flags) = (true, 0),
                Flow::Trap => (facts.decodable, facts.returns) = (false, true),
            }
            if !is_padding(&instruction) {
                runs_on = matches!(kind, Flow::Next | Flow::Branch) && !is_trap(&instruction);
                facts.may_read_signal_context |= instruction.memory_displacement64() == CONTEXT_PC_OFFSET;
                self.note_operands(&instruction, &decoder, out);
            }
        }
        facts.returns |= runs_on;
        out.facts.extend(id.map(|_| facts));
    }

    fn note_operands(&self, instruction: &Instruction, decoder: &Decoder, out: &mut Scan) {
        let from = instruction.ip32();
        let mut note = |target: u64, kind, field: &dyn Fn() -> Option<Address>| match to_address(target) {
            Some(to) if self.elf.code.contains(&to) && self.regions.is_code(to) => {
                out.references.push(Reference { to, from, kind, field: field() })
            }
            Some(to) if kind != Mention::Access && self.elf.is_end_of_text(to) => {
                out.references.push(Reference { to, from, kind, field: None })
            }
            Some(to) => {
                out.data_starts.extend(self.elf.is_constant(to).then_some(to));
                out.landmarks.extend(self.landmarks.at(to).map(|landmark| (landmark, from)));
            }
            None => {}
        };
        let is_lea = instruction.mnemonic() == Mnemonic::Lea;
        let displacement = instruction.memory_displacement64();
        if instruction.memory_base() == Register::RIP {
            match is_lea {
                true => note(displacement, Mention::Taken, &|| None),
                false => note(displacement, Mention::Access, &|| None),
            }
            // Position-independent code takes the address of an exported symbol from the global offset table.
            let slot =
                Some(displacement as Address).filter(|&slot| self.elf.is_got(slot) && flow(instruction) == Flow::Next);
            if let Some(address) = slot.and_then(|slot| self.relocations.value_at(self.elf, slot)) {
                note(address.into(), Mention::Taken, &|| None);
            }
        } else if !self.elf.position_independent && displacement != 0 && has_memory_operand(instruction) {
            note(
                displacement,
                if is_lea || instruction.memory_base() != Register::None {
                    Mention::Immediate
                } else {
                    Mention::Access
                },
                &|| None,
            );
        }
        if !self.elf.position_independent
            && let Some(value) = wide_immediate(instruction)
        {
            note(value, Mention::Immediate, &|| {
                Some(from + decoder.get_constant_offsets(instruction).immediate_offset() as Address)
            });
        }
    }
}

/// A guess at where the return address is, from instructions in the order of their addresses.
#[derive(Default)]
struct Stack {
    depth: i64,
    /// The depth at which the function's body runs.
    settled: i64,
    has_frame_pointer: bool,
}

impl Stack {
    /// Returns whether the instruction seems to read or change the return address.
    fn step(&mut self, instruction: &Instruction) -> bool {
        let displacement = instruction.memory_displacement64() as i64;
        let at_slot = match instruction.memory_base() {
            Register::RSP => displacement == self.depth,
            Register::RBP => self.has_frame_pointer && displacement == 8,
            _ => false,
        };
        let sets_stack = instruction.op0_register() == Register::RSP;
        match instruction.code() {
            Code::Push_r64 | Code::Push_rm64 | Code::Pushq_imm8 | Code::Pushq_imm32 => self.depth += 8,
            Code::Pop_r64 => self.depth -= 8,
            Code::Sub_rm64_imm8 | Code::Sub_rm64_imm32 if sets_stack => self.depth += instruction.immediate(1) as i64,
            Code::Add_rm64_imm8 | Code::Add_rm64_imm32 if sets_stack => self.depth -= instruction.immediate(1) as i64,
            Code::Mov_rm64_r64 | Code::Mov_r64_rm64 if instruction.op1_register() == Register::RSP => {
                self.has_frame_pointer |= instruction.op0_register() == Register::RBP
            }
            Code::Call_rel32_64 | Code::Jmp_rel8_64 | Code::Jmp_rel32_64 | Code::Jmp_rm64 | Code::Retnq
                if self.depth <= 0 =>
            {
                self.depth = self.settled
            }
            _ if self.settled == 0 && instruction.flow_control() != FlowControl::Next => self.settled = self.depth,
            _ => {}
        }
        let pops_it = instruction.code() == Code::Pop_r64 && self.depth == -8 && self.settled == 0;
        // Compilers make a memory fence, or probe the stack, by changing nothing at its top.
        pops_it
            || at_slot
                && instruction.memory_size().size() == 8
                && !matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Or)
    }
}

/// The target, if the bytes before `address` read as a direct call.
pub fn call_before(elf: &Elf, address: Address) -> Option<Address> {
    let [0xe8, distance @ ..] = elf.read::<5>(address.checked_sub(5)?)? else { return None };
    address.checked_add_signed(i32::from_le_bytes(distance))
}

/// The slot of a stub that does nothing but jump through it.
pub fn stub_slot(bytes: &[u8], address: Address) -> Option<Address> {
    let jump = decoder(bytes, address).into_iter().take(2).find(|instruction| instruction.code() != Code::Endbr64)?;
    match Operand::of(&jump, 0) {
        Some(Operand::Slot(slot)) if jump.code() == Code::Jmp_rm64 => Some(slot),
        _ => None,
    }
}
