//! A function as a flat list of decoded instructions, which lives only while it is lifted.

use super::function::{RelativeAddress, Role, Site};
use crate::analysis::Binary;
use crate::error::SkipReason;
use hotcold_ids::{InputAddr, within};
use hotcold_isa::{Arch, Decoder, Effect, Flow, Instruction, Operand, Peculiarity, StraightCode};
use std::ops::Range;

/// What is known of one instruction. Lines are numbered as the instructions are.
#[derive(Clone, Copy)]
pub struct Line {
    pub address: InputAddr,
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
    /// Other code, or an unresolved jump, may arrive here.
    pub entrance: bool,
    pub landing_pad: bool,
    /// No block may start here: it must come right after the line before it.
    pub glued: bool,
    /// A tracer may look for it.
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

pub struct Disassembly {
    pub instructions: Vec<Instruction>,
    pub lines: Vec<Line>,
    pub sites: Vec<Site>,
    pub parts: Vec<Range<InputAddr>>,
    pub entry: usize,
}

impl Disassembly {
    pub fn decode(
        binary: &Binary,
        parts: Vec<Range<InputAddr>>,
        entry: InputAddr,
        capacity: usize,
    ) -> Result<Self, SkipReason> {
        let (instructions, lines) = (Vec::with_capacity(capacity), Vec::with_capacity(capacity));
        let mut code = Self { instructions, lines, sites: Vec::new(), parts: parts.clone(), entry: 0 };
        for part in parts {
            let mut decoder = binary.decode(part.clone());
            let first = code.lines.len();
            if let Some(previous) = code.instructions.last() {
                code.lines[first - 1].joined = previous.end() == part.start;
            }
            while let Some(instruction) = decoder.next() {
                code.add(binary, instruction, &decoder, entry)?;
            }
            code.lines[first].leader = true;
            code.lines.last_mut().into_iter().for_each(|last| last.joined = false);
            for probe in within(&binary.probes, part, |probe| probe.at) {
                code.add_probe(probe.at)?;
            }
        }
        code.entry = code.require(entry)?;
        code.link_branches(binary.arch())?;
        Ok(code)
    }

    fn add(
        &mut self,
        binary: &Binary,
        instruction: Instruction,
        decoder: &Decoder,
        entry: InputAddr,
    ) -> Result<(), SkipReason> {
        let (at, flow) = (instruction.address(), instruction.flow());
        let immovable = SkipReason::Immovable(at);
        let relative = |target: u64| {
            let (target, field) = (InputAddr::checked(target).ok_or(immovable)?, decoder.address_field(&instruction));
            Ok(RelativeAddress { field, target, is_taken: instruction.takes_address() })
        };
        let mut site = Site { at, length: (instruction.end() - at) as u8, relative: None, role: Role::Plain };
        let mut stops = instruction.is_trap();
        self.instructions.push(instruction);
        match flow {
            Flow::Invalid => return Err(SkipReason::Undecodable(at)),
            Flow::Call => {
                let target = site.relative.insert(relative(instruction.target().into())?).target;
                let is_internal = target != entry && self.contains(target);
                if is_internal || binary.callee(target).is_some_and(|callee| binary.facts[callee].reads_return_address)
                {
                    return Err(SkipReason::UsesReturnAddress(at));
                }
                site.role = Role::Call(target);
                stops = binary.never_returns(target);
            }
            Flow::IndirectCall => {
                stops =
                    matches!(instruction.target_operand(), Some(Operand::Slot(slot)) if binary.slot_never_returns(slot))
            }
            _ => {}
        }
        match binary.arch().peculiarity(&self.instructions) {
            Some(Peculiarity::Immovable) => return Err(immovable),
            Some(Peculiarity::SplitStack(at)) => return Err(SkipReason::UsesReturnAddress(at)),
            Some(Peculiarity::SignalReturn) => return Err(SkipReason::SignalRestorer),
            Some(Peculiarity::Protect) => site.role = Role::Protect,
            None => {}
        }
        if let Some(target) = instruction.relative_address() {
            site.relative = Some(relative(target)?);
        }
        if site.relative.is_some()
            || matches!(site.role, Role::Protect)
            || matches!(flow, Flow::IndirectCall | Flow::IndirectJump)
        {
            self.sites.push(site);
        }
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

    fn add_probe(&mut self, at: InputAddr) -> Result<(), SkipReason> {
        let line = self.require(at)?;
        if !self.instructions[line].is_padding() {
            return Err(SkipReason::Listed(at));
        }
        self.lines[line].probe = true;
        self.site_mut(line).role = Role::TraceProbe;
        Ok(())
    }

    fn link_branches(&mut self, arch: Arch) -> Result<(), SkipReason> {
        for line in 0..self.lines.len() {
            if matches!(self.lines[line].flow, Flow::Jump | Flow::Branch) {
                let target = InputAddr::checked(self.instructions[line].target().into())
                    .ok_or(SkipReason::Immovable(self.lines[line].address))?;
                // A branch that only skips a prefix is copied as it is, with the instruction behind it.
                let skips = |&next: &usize| arch.skips_prefix(&self.instructions[line], &self.instructions[next]);
                if let Some(locked) = self.next(line).filter(skips) {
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

    pub fn contains(&self, address: InputAddr) -> bool {
        let part = self.parts.get(self.parts.partition_point(|part| part.end <= address));
        part.is_some_and(|part| part.start <= address)
    }

    pub fn line_at(&self, address: InputAddr) -> Option<usize> {
        self.lines.binary_search_by_key(&address, |line| line.address).ok()
    }

    pub fn require(&self, address: InputAddr) -> Result<usize, SkipReason> {
        self.line_at(address).ok_or(SkipReason::InsideInstruction(address))
    }

    pub fn next(&self, line: usize) -> Option<usize> {
        self.lines[line].joined.then_some(line + 1)
    }

    /// The code as the idioms of jump tables see it from the indirect jump at a line.
    pub fn straight_before<'c>(&'c self, effects: &'c [Effect], jump: usize) -> StraightCode<'c, Instruction> {
        let first_where = |runs_on: fn(Flow) -> bool| {
            let before = (0..jump).rev().take(StraightCode::<Instruction>::REACH);
            before
                .take_while(|&line| !self.lines[line + 1].leader && runs_on(self.lines[line].flow))
                .last()
                .unwrap_or(jump)
        };
        let first = first_where(|flow| matches!(flow, Flow::Next | Flow::Branch));
        let first_in_block = first_where(|flow| flow == Flow::Next);
        StraightCode { instructions: &self.instructions, effects, jump, first, first_in_block }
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
        self.instructions[line].is_padding() && !self.lines[line].probe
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
            let length = (self.instructions[line].end() - at) as u8;
            self.sites.insert(index, Site { at, length, relative: None, role: Role::Plain });
            index
        });
        &mut self.sites[index]
    }
}
