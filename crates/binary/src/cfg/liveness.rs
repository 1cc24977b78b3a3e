//! Which registers and status flags hold something that may still be read.
//!
//! One backward analysis answers for both, and it assumes the worst. Calling conventions differ in
//! which registers carry arguments and results, so every call, return and jump out of the function
//! reads all of them. The flags are followed into known callees and to the targets of jump tables.
//! An instruction that can throw also leads to its landing pad.

use super::disassembly::Disassembly;
use super::tables::Jumps;
use crate::analysis::Binary;
use crate::analysis::flags::needs_flags;
use crate::dataflow::{Lattice, Solver};
use crate::unwind::Unwind;
use hotcold_ids::{InputAddr, within};
use hotcold_isa::{Effect, Flags, Flow, RegisterSet};
use std::cell::LazyCell;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Live {
    pub flags: Flags,
    pub registers: RegisterSet,
}

impl Live {
    pub fn any_flag(self) -> bool {
        !self.flags.is_empty()
    }

    fn or(self, other: Self) -> Self {
        Self { flags: self.flags | other.flags, registers: self.registers | other.registers }
    }

    fn without(self, other: Self) -> Self {
        Self { flags: self.flags & !other.flags, registers: self.registers & !other.registers }
    }
}

impl Lattice for Live {
    type Fact = Self;

    fn join(&mut self, fact: &Self) -> bool {
        std::mem::replace(self, self.or(*fact)) != *self
    }
}

pub struct Liveness {
    /// By line.
    pub before: Vec<Live>,
    /// At the targets of each table.
    pub after_table: Vec<Live>,
}

/// A way into a line, other than from the line before it.
struct Edge {
    from: usize,
    to: usize,
    /// An exception takes it, which may come before the line at `from` has changed anything. No flag survives that.
    is_thrown: bool,
}

/// The solver's nodes are the lines, then one for each table, and last one for all unresolved jumps. So many jumps
/// to many targets need few edges.
pub struct Analysis<'l, 'a> {
    pub binary: &'l Binary<'a>,
    pub code: &'l Disassembly,
    pub unwind: &'l Unwind<'a>,
    /// Empty if only the flags are of interest. All registers then count as live.
    pub effects: &'l [Effect],
    pub jumps: &'l Jumps,
    /// The function takes or returns something in the flags, against the ABI.
    pub passes_flags: bool,
}

impl Analysis<'_, '_> {
    pub fn run(&self) -> Liveness {
        let lines = self.code.lines.len();
        let mut solver = Solver::new(self.unresolved_node() + 1);
        let (mut killed, mut live) = (vec![Live::default(); lines], Live::default());
        for line in (0..lines).rev() {
            let read;
            (read, killed[line]) = self.transfer(line);
            live = if self.falls_through(line) { read.or(live.without(killed[line])) } else { read };
            self.reach(&mut solver, line, live);
        }
        for (node, table) in (lines..).zip(&self.jumps.tables) {
            for &outside in table.targets.iter().filter(|&&target| !self.code.contains(target)) {
                solver.flow_to(node, &self.at(outside));
            }
        }
        // In most functions nothing of interest is live at the start of any block.
        let edges = LazyCell::new(|| self.edges());
        while let Some(node) = solver.next_changed() {
            let after = solver.known[node];
            for &Edge { mut from, is_thrown, .. } in within(&edges, node..node + 1, |edge| edge.to) {
                if from >= lines {
                    solver.flow_to(from, &after);
                    continue;
                }
                let mut live =
                    if is_thrown { Live { flags: Flags::NONE, ..after } } else { after.without(killed[from]) };
                while self.reach(&mut solver, from, live) && from > 0 && self.falls_through(from - 1) {
                    from -= 1;
                    live = live.without(killed[from]);
                }
            }
        }
        let mut before = solver.known;
        if self.effects.is_empty() {
            before.iter_mut().for_each(|live| live.registers = RegisterSet::ALL);
        }
        #[cfg(feature = "planted-faults")]
        before.iter_mut().for_each(|live| *live = live.without(FORGOTTEN.get()));
        Liveness { after_table: before.split_off(lines), before }
    }

    /// Only the first line of a block has other predecessors to tell.
    #[inline]
    fn reach(&self, solver: &mut Solver<Live>, line: usize, live: Live) -> bool {
        if self.code.lines[line].leader { solver.flow_to(line, &live) } else { solver.known[line].join(&live) }
    }

    fn unresolved_node(&self) -> usize {
        self.code.lines.len() + self.jumps.tables.len()
    }

    /// That includes a trap, as a signal handler may step over it.
    fn goes_on(&self, line: usize) -> bool {
        self.code.lines[line].runs_on() || self.code.lines[line].flow == Flow::Next
    }

    fn falls_through(&self, line: usize) -> bool {
        self.code.lines[line].joined && self.goes_on(line)
    }

    /// What is live where control leaves the function.
    fn leaving(&self, with_flags: bool) -> Live {
        Live {
            flags: if with_flags { self.binary.elf.abi().status_flags } else { Flags::NONE },
            registers: if self.effects.is_empty() { RegisterSet::NONE } else { RegisterSet::ALL },
        }
    }

    /// What is live at code outside the function.
    fn at(&self, target: InputAddr) -> Live {
        let Binary { elf, regions, facts, .. } = self.binary;
        let needed = || match regions.starting_at(target) {
            Some(region) => facts[region].passes_flags(),
            None => !regions.is_plt(target) && needs_flags(elf, target, elf.abi().status_flags),
        };
        self.leaving(self.passes_flags || needed())
    }

    /// Only registers are live at a landing pad, so pads matter only where those do.
    fn landing_pad(&self, line: usize) -> Option<InputAddr> {
        let may_throw = !self.effects.is_empty() && self.unwind.lsda.is_some();
        may_throw.then(|| self.unwind.landing_pad(self.unwind.state_at(self.code.lines[line].address)))?
    }

    /// What a line, or code outside that it leads to, may read; and what it certainly overwrites.
    fn transfer(&self, index: usize) -> (Live, Live) {
        let (instruction, line) = (&self.code.instructions[index], self.code.lines[index]);
        let effect = self.effects.get(index).copied().unwrap_or_default();
        let killed = match line.flow.is_call() {
            true => Live { flags: self.binary.elf.abi().status_flags, registers: RegisterSet::NONE },
            false => Live { flags: instruction.flags_killed(), registers: effect.replaced },
        };
        let may_land_anywhere = || self.jumps.at(index).is_none_or(|jump| jump.resolution.is_none() && jump.computed);
        let mut read = Live { flags: instruction.flags_read(), registers: effect.read }.or(match line.flow {
            Flow::Call | Flow::Jump | Flow::Branch if line.target.is_none() => self.at(instruction.target()),
            Flow::IndirectJump if may_land_anywhere() => self.leaving(true),
            Flow::IndirectCall | Flow::IndirectJump | Flow::Return => self.leaving(self.passes_flags),
            _ if line.stops => self.leaving(false),
            _ => Live::default(),
        });
        if !line.joined && self.goes_on(index) {
            read = read.or(self.at(instruction.end()).without(killed));
        }
        if self.landing_pad(index).is_some_and(|pad| self.code.line_at(pad).is_none()) {
            read = read.or(self.leaving(false));
        }
        (read, killed)
    }

    /// Sorted by where they lead.
    fn edges(&self) -> Vec<Edge> {
        let (lines, unresolved) = (self.code.lines.len(), self.unresolved_node());
        let taken = |(from, to)| Edge { from, to, is_thrown: false };
        let direct = self.code.lines.iter().enumerate().filter_map(|(from, line)| Some((from, line.target? as usize)));
        let jumps =
            self.jumps.all.iter().map(|jump| (jump.line, jump.resolution.map_or(unresolved, |it| lines + it.table)));
        let lists = self.jumps.tables.iter().map(|table| &table.lines).chain([&self.jumps.loose]);
        let cases = (lines..).zip(lists).flat_map(|(node, targets)| targets.iter().map(move |&target| (node, target)));
        let thrown = |from| Some(Edge { from, to: self.code.line_at(self.landing_pad(from)?)?, is_thrown: true });
        let mut edges: Vec<_> =
            direct.chain(jumps).chain(cases).map(taken).chain((0..lines).filter_map(thrown)).collect();
        edges.sort_unstable_by_key(|edge| edge.to);
        edges
    }
}

#[cfg(feature = "planted-faults")]
thread_local! {
    static FORGOTTEN: std::cell::Cell<Live> = std::cell::Cell::default();
}

/// Makes this thread take some flags and registers for dead everywhere, so that a test can see the checker object.
#[cfg(feature = "planted-faults")]
pub fn plant_fault(flags: Flags, registers: RegisterSet) {
    FORGOTTEN.set(Live { flags, registers });
}
