//! A function as a flat list of decoded instructions, which lives only while it is lifted.

use super::{Flow, Operand, decoder, flow, is_padding, is_trap};
use crate::Address;
use crate::elf::to_address;
use crate::error::SkipReason;
use crate::function::{HeldAddress, Role, Site, Usage};
use crate::survey::{Survey, within};
use iced_x86::{Code, Decoder, Instruction, Mnemonic, Register};
use std::ops::Range;

/// The field of the thread's control block that `-fsplit-stack` code compares the stack pointer with.
const SPLIT_STACK_LIMIT: u64 = 0x70;
const RT_SIGRETURN: u64 = 15;
const MPROTECT: u64 = 10;
const PKEY_MPROTECT: u64 = 329;

#[derive(Clone, Copy)]
pub struct Line {
    pub address: Address,
    pub flow: Flow,
    /// The line that a direct jump or branch leads to, if it is in this function.
    pub target: Option<u32>,
    /// The next line follows without a gap.
    pub joined: bool,
    /// Control does not go on: a trap, or a call that does not return.
    pub stops: bool,
    /// A block starts here.
    pub leader: bool,
    /// Something may jump here, perhaps only in the old code.
    pub targeted: bool,
    pub entrance: bool,
    pub landing_pad: bool,
    /// No block may start here: it must come right after the line before it.
    pub glued: bool,
    pub probe: bool,
    /// What proves a table's base or bound was learnt before it, so no entrance may be put here.
    pub inherits_proof: bool,
}

impl Line {
    /// Whether the next line can run after this one.
    pub fn runs_on(&self) -> bool {
        matches!(self.flow, Flow::Next | Flow::Call | Flow::IndirectCall | Flow::Branch) && !self.stops
    }
}

pub struct Listing {
    pub instructions: Vec<Instruction>,
    pub lines: Vec<Line>,
    pub sites: Vec<Site>,
    pub parts: Vec<Range<Address>>,
    pub entry: usize,
}

impl Listing {
    pub fn decode(
        survey: &Survey,
        parts: Vec<Range<Address>>,
        entry: Address,
        capacity: usize,
    ) -> Result<Self, SkipReason> {
        let (instructions, lines) = (Vec::with_capacity(capacity), Vec::with_capacity(capacity));
        let mut listing = Self { instructions, lines, sites: Vec::new(), parts: parts.clone(), entry: 0 };
        for part in parts {
            let mut decoder = decoder(survey.elf.bytes(part.clone()), part.start);
            let first = listing.lines.len();
            if let Some(previous) = listing.instructions.last() {
                listing.lines[first - 1].joined = previous.next_ip32() == part.start;
            }
            while decoder.can_decode() {
                let instruction = decoder.decode();
                listing.add(survey, instruction, &decoder, entry)?;
            }
            listing.lines[first].leader = true;
            listing.lines.last_mut().into_iter().for_each(|last| last.joined = false);
            for probe in within(&survey.probes, part, |probe| probe.at) {
                listing.add_probe(probe.at)?;
            }
        }
        listing.entry = listing.require(entry)?;
        listing.link_branches()?;
        Ok(listing)
    }

    fn add(
        &mut self,
        survey: &Survey,
        instruction: Instruction,
        decoder: &Decoder,
        entry: Address,
    ) -> Result<(), SkipReason> {
        let (at, flow) = (instruction.ip32(), flow(&instruction));
        let immovable = SkipReason::Immovable(at);
        let length = instruction.len() as u8;
        let mut site = Site { at, length, relative: None, role: Role::Plain };
        let mut stops = is_trap(&instruction);
        match flow {
            Flow::Trap => return Err(SkipReason::Undecodable(at)),
            Flow::Call => {
                let target = to_address(instruction.near_branch_target()).ok_or(immovable)?;
                let callee = survey.callee(target);
                if (target != entry && self.contains(target))
                    || callee.is_some_and(|callee| survey.facts[callee as usize].reads_return_address)
                {
                    return Err(SkipReason::UsesReturnAddress(at));
                }
                site.relative = Some(HeldAddress { offset: length - 4, target, usage: Usage::Called });
                site.role = Role::Call(target);
                stops = survey.never_returns(target);
            }
            Flow::IndirectCall => {
                stops =
                    matches!(Operand::of(&instruction, 0), Some(Operand::Slot(slot)) if survey.slot_never_returns(slot))
            }
            Flow::Return if self.ends_in_split_stack_call() => {
                return Err(SkipReason::UsesReturnAddress(self.lines[self.lines.len() - 1].address));
            }
            _ if instruction.code() == Code::Syscall => match self.system_call_number() {
                Some(RT_SIGRETURN) => return Err(SkipReason::SignalRestorer),
                Some(MPROTECT | PKEY_MPROTECT) => site.role = Role::Protect,
                _ => {}
            },
            _ if matches!(instruction.code(), Code::Xbegin_rel16 | Code::Xbegin_rel32) => return Err(immovable),
            _ => {}
        }
        match instruction.memory_base() {
            Register::EIP => return Err(immovable),
            Register::RIP => {
                let target = to_address(instruction.memory_displacement64()).ok_or(immovable)?;
                let usage = if instruction.mnemonic() == Mnemonic::Lea { Usage::Taken } else { Usage::Accessed };
                let offset = decoder.get_constant_offsets(&instruction).displacement_offset() as u8;
                site.relative = Some(HeldAddress { offset, target, usage });
            }
            // `__morestack` resumes its caller one byte after the return address.
            Register::None
                if instruction.memory_displacement64() == SPLIT_STACK_LIMIT
                    && instruction.segment_prefix() == Register::FS =>
            {
                return Err(SkipReason::UsesReturnAddress(at));
            }
            _ => {}
        }
        if site.relative.is_some()
            || matches!(site.role, Role::Protect)
            || matches!(flow, Flow::IndirectCall | Flow::IndirectJump)
        {
            self.sites.push(site);
        }
        self.instructions.push(instruction);
        self.lines.push(Line {
            address: at,
            flow,
            target: None,
            joined: true,
            stops,
            leader: false,
            targeted: false,
            entrance: false,
            landing_pad: false,
            glued: false,
            probe: false,
            inherits_proof: false,
        });
        Ok(())
    }

    /// The number that the last few instructions have put into `rax`, if they have.
    fn system_call_number(&self) -> Option<u64> {
        let mut before = self.instructions.iter().rev().take(8);
        let writer = before.find(|instruction| instruction.op0_register().full_register() == Register::RAX)?;
        writer.try_immediate(1).ok().filter(|_| writer.mnemonic() == Mnemonic::Mov)
    }

    /// `__morestack` resumes its caller after the `ret` that follows the call, and takes its arguments in
    /// `r10` and `r11`. The gold linker may have replaced the comparison that otherwise gives this away.
    fn ends_in_split_stack_call(&self) -> bool {
        let [.., first, second, call] = &self.instructions[..] else { return false };
        let registers = [first, second].map(|instruction| instruction.op0_register().full_register());
        call.mnemonic() == Mnemonic::Call && registers.contains(&Register::R10) && registers.contains(&Register::R11)
    }

    fn add_probe(&mut self, at: Address) -> Result<(), SkipReason> {
        let line = self.require(at)?;
        if !is_padding(&self.instructions[line]) {
            return Err(SkipReason::Listed(at));
        }
        self.lines[line].probe = true;
        self.site_mut(line).role = Role::TraceProbe;
        Ok(())
    }

    fn link_branches(&mut self) -> Result<(), SkipReason> {
        for line in 0..self.lines.len() {
            if matches!(self.lines[line].flow, Flow::Jump | Flow::Branch) {
                let target = to_address(self.instructions[line].near_branch_target())
                    .ok_or(SkipReason::Immovable(self.lines[line].address))?;
                // glibc skips a `lock` prefix while there is one thread. The branch is copied as it is.
                let locked = self.next(line).filter(|&next| {
                    self.lines[next].address + 1 == target && self.instructions[next].has_lock_prefix()
                });
                if let Some(locked) = locked.filter(|_| self.instructions[line].is_jcc_short()) {
                    (self.lines[line].flow, self.lines[locked].glued) = (Flow::Next, true);
                } else if self.contains(target) {
                    let target = self.require(target)?;
                    self.lines[line].target = Some(target as u32);
                    self.mark_target(target);
                }
            }
        }
        Ok(())
    }

    pub fn contains(&self, address: Address) -> bool {
        let part = self.parts.get(self.parts.partition_point(|part| part.end <= address));
        part.is_some_and(|part| part.start <= address)
    }

    pub fn line_at(&self, address: Address) -> Option<usize> {
        self.lines.binary_search_by_key(&address, |line| line.address).ok()
    }

    pub fn require(&self, address: Address) -> Result<usize, SkipReason> {
        self.line_at(address).ok_or(SkipReason::InsideInstruction(address))
    }

    pub fn next(&self, line: usize) -> Option<usize> {
        self.lines[line].joined.then_some(line + 1)
    }

    /// The lines that always run just before `line`, nearest first.
    pub fn straight_before(&self, line: usize) -> impl Iterator<Item = usize> {
        (0..line).rev().take_while(|&before| {
            !self.lines[before + 1].leader && matches!(self.lines[before].flow, Flow::Next | Flow::Branch)
        })
    }

    pub fn mark_target(&mut self, line: usize) {
        self.lines[line].leader = true;
        self.lines[line].targeted = true;
    }

    pub fn mark_entrance(&mut self, line: usize) {
        self.mark_target(line);
        self.lines[line].entrance = true;
    }

    /// Padding that no tracer looks for.
    pub fn is_filler(&self, line: usize) -> bool {
        is_padding(&self.instructions[line]) && !self.lines[line].probe
    }

    /// Code that nothing runs on into: a label, if it is reached at all.
    pub fn follows_barrier(&self, line: usize) -> bool {
        let mut before = (0..line).rev().take_while(|&before| self.lines[before].joined);
        !self.is_filler(line)
            && before
                .find(|&before| !self.is_filler(before) || self.lines[before].targeted)
                .is_none_or(|before| !self.lines[before].runs_on())
    }

    pub fn site_mut(&mut self, line: usize) -> &mut Site {
        let at = self.lines[line].address;
        let index = self.sites.binary_search_by_key(&at, |site| site.at).unwrap_or_else(|index| {
            let length = self.instructions[line].len() as u8;
            self.sites.insert(index, Site { at, length, relative: None, role: Role::Plain });
            index
        });
        &mut self.sites[index]
    }
}
