//! Which registers and status flags hold something that may still be read.
//!
//! One backward analysis answers for both, and it assumes the worst. Calling conventions differ in
//! which registers carry arguments and results, so every call, return and jump out of the function
//! reads all of them. The flags are followed into known callees and to the targets of jump tables.
//! An instruction that can throw also leads to its landing pad.

use super::dispatch::Jumps;
use super::flags::{STATUS_FLAGS, flags_killed, needs_flags};
use super::listing::Listing;
use super::values::Effect;
use super::{Flow, Registers};
use crate::Address;
use crate::survey::Survey;
use crate::unwind::Unwind;

/// After so many passes without agreement, everything counts as live.
const PASS_LIMIT: usize = 40;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Live {
    flags: u8,
    registers: u16,
}

impl Live {
    const ALL: Self = Self::leaving(true);

    fn new(flags: u32, registers: u16) -> Self {
        Self { flags: (flags & STATUS_FLAGS) as u8, registers }
    }

    /// What is live where control leaves the function.
    const fn leaving(with_flags: bool) -> Self {
        Self { flags: if with_flags { STATUS_FLAGS as u8 } else { 0 }, registers: u16::MAX }
    }

    pub fn flags(self) -> bool {
        self.flags != 0
    }

    pub fn registers(self) -> Registers {
        Registers(self.registers)
    }

    fn or(self, other: Self) -> Self {
        Self { flags: self.flags | other.flags, registers: self.registers | other.registers }
    }

    fn without(self, other: Self) -> Self {
        Self { flags: self.flags & !other.flags, registers: self.registers & !other.registers }
    }
}

pub struct Liveness {
    pub before: Vec<Live>,
    /// At the targets of each table.
    pub after_table: Vec<Live>,
}

/// What one line does to the live set.
struct Transfer {
    read: Live,
    killed: Live,
    landing_pad: Option<u32>,
}

pub struct Analysis<'l, 'a> {
    pub survey: &'l Survey<'a>,
    pub listing: &'l Listing,
    pub unwind: &'l Unwind<'a>,
    /// Empty if only the flags are of interest. All registers are then live.
    pub effects: &'l [Effect],
    pub jumps: &'l Jumps,
    /// The function takes or returns something in the flags, against the ABI.
    pub passes_flags: bool,
}

impl Analysis<'_, '_> {
    /// What is live at code outside the function.
    fn at(&self, target: Address) -> Live {
        let survey = self.survey;
        let needed = || match survey.regions.starting_at(target).map(|region| survey.facts[region as usize]) {
            Some(facts) => facts.passes_flags(),
            None => !survey.regions.is_plt(target) && needs_flags(&survey.elf, target, STATUS_FLAGS),
        };
        Live::leaving(self.passes_flags || needed())
    }

    fn transfer(&self, index: usize) -> Transfer {
        let (instruction, line) = (&self.listing.instructions[index], self.listing.lines[index]);
        let effect = self.effects.get(index).copied().unwrap_or(Effect { read: u16::MAX, ..Effect::default() });
        let mut read = Live::new(instruction.rflags_read(), effect.read);
        let mut killed = Live::new(flags_killed(instruction), effect.replaced);
        read = read.or(match line.flow {
            Flow::Call | Flow::Jump | Flow::Branch if line.target.is_none() => {
                self.at(instruction.near_branch_target() as Address)
            }
            Flow::IndirectCall | Flow::IndirectJump | Flow::Return => Live::leaving(self.passes_flags),
            _ if line.stops => Live::leaving(false),
            _ => Live::default(),
        });
        if matches!(line.flow, Flow::Call | Flow::IndirectCall) {
            killed = Live::new(STATUS_FLAGS, 0);
        }
        // A signal handler may step over a trap.
        if !line.joined && (line.runs_on() || line.flow == Flow::Next) {
            read = read.or(self.at(instruction.next_ip32()).without(killed));
        }
        let may_throw = !self.effects.is_empty() && self.unwind.exceptions.is_some();
        let pad = may_throw.then(|| self.unwind.landing_pad(self.unwind.state_at(line.address))).flatten();
        let landing_pad = pad.and_then(|pad| self.listing.line_at(pad)).map(|line| line as u32);
        if pad.is_some() && landing_pad.is_none() {
            read = read.or(Live::leaving(false));
        }
        Transfer { read, killed, landing_pad }
    }

    pub fn run(&self) -> Liveness {
        let (listing, jumps) = (self.listing, self.jumps);
        let transfers: Vec<_> = (0..listing.lines.len()).map(|index| self.transfer(index)).collect();
        let outside_tables: Vec<Live> = (jumps.tables.iter())
            .map(|table| table.targets.iter().filter(|&&target| !listing.contains(target)))
            .map(|outside| outside.fold(Live::default(), |sum, &target| sum.or(self.at(target))))
            .collect();
        let mut before = vec![Live::default(); listing.lines.len()];
        for _ in 0..PASS_LIMIT {
            let union = |lines: &[usize], start| lines.iter().fold(start, |sum: Live, &line| sum.or(before[line]));
            let tables = jumps.tables.iter().zip(&outside_tables);
            let after_table: Vec<_> = tables.map(|(table, &outside)| union(&table.lines, outside)).collect();
            let after_unresolved = union(&jumps.loose, Live::default());
            let mut changed = false;
            for (index, (line, transfer)) in listing.lines.iter().zip(&transfers).enumerate().rev() {
                let mut after = line.target.map_or(Live::default(), |target| before[target as usize]);
                if line.joined && (line.runs_on() || line.flow == Flow::Next) {
                    after = after.or(before[index + 1]);
                } else if line.flow == Flow::IndirectJump {
                    after = match jumps.at(index).map(|jump| (jump.resolution, jump.computed)) {
                        Some((Some(resolution), _)) => after_table[resolution.table],
                        Some((None, false)) => after_unresolved,
                        _ => Live::ALL,
                    };
                }
                let thrown = transfer.landing_pad.map_or(0, |pad| before[pad as usize].registers);
                let live = transfer.read.or(after.without(transfer.killed)).or(Live::new(0, thrown));
                // Lines that only their predecessor reads have been dealt with in this pass.
                changed |= std::mem::replace(&mut before[index], live) != live
                    && line.leader
                    && (!self.effects.is_empty() || live.flags());
            }
            if !changed {
                #[cfg(test)]
                return planted::damage(Liveness { before, after_table });
                #[cfg(not(test))]
                return Liveness { before, after_table };
            }
        }
        before.fill(Live::ALL);
        Liveness { before, after_table: vec![Live::ALL; jumps.tables.len()] }
    }
}

#[cfg(test)]
mod planted;
