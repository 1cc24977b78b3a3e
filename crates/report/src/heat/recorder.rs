//! Follows execution through the bytes of one file.

use super::copies::{Copy, OutputFile};
use super::functions::{add, is_value};
use super::inlining::Inlining;
use super::model::{Execution, FragmentHeat, Stretch};
use super::steps::{Action, steps};
use hotcold_binary::Binary;
use hotcold_binary::cfg::{BlockId, Exit};
use hotcold_counts::{CountedFunction, START_UP_RUNS};
use hotcold_ids::{Address, AddressRange, Input, InputAddr, Output, OutputAddr, Space};
use hotcold_isa::Flow;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// The input or the output. Both hold the old code, at the same place.
pub trait File {
    type Space: Space;

    fn code_at(&self, at: Address<Self::Space>) -> &[u8];
    fn place_of(old: InputAddr) -> Address<Self::Space>;
    fn in_input(at: Address<Self::Space>) -> InputAddr;
}

impl File for Binary<'_> {
    type Space = Input;

    fn code_at(&self, at: InputAddr) -> &[u8] {
        self.elf.bytes_at(at)
    }

    fn place_of(old: InputAddr) -> InputAddr {
        old
    }

    fn in_input(at: InputAddr) -> InputAddr {
        at
    }
}

impl File for OutputFile<'_> {
    type Space = Output;

    fn code_at(&self, at: OutputAddr) -> &[u8] {
        self.bytes_at(at)
    }

    fn place_of(old: InputAddr) -> OutputAddr {
        old.kept()
    }

    fn in_input(at: OutputAddr) -> InputAddr {
        at.in_input()
    }
}

pub struct Recorder<'r, 'a, F: File> {
    binary: &'r Binary<'a>,
    file: &'r F,
    execution: Execution<F::Space>,
    /// How often direct calls and jumps go to each address.
    transfers: FxHashMap<Address<F::Space>, u64>,
}

impl<'r, 'a, F: File> Recorder<'r, 'a, F> {
    pub fn new(binary: &'r Binary<'a>, file: &'r F) -> Self {
        Self { binary, file, execution: Execution::default(), transfers: FxHashMap::default() }
    }

    fn bytes(&self, range: &Range<Address<F::Space>>) -> &'r [u8] {
        self.file.code_at(range.start).get(..range.size()).unwrap_or_default()
    }

    fn run(&mut self, range: Range<Address<F::Space>>, count: u64, function: Option<InputAddr>) {
        if count == 0 || range.is_empty() {
            return;
        }
        self.execution.tally.add(self.binary.arch(), self.bytes(&range), count);
        match self.execution.stretches.last_mut() {
            Some(last) if (last.range.end, last.count, last.function) == (range.start, count, function) => {
                last.range.end = range.end
            }
            _ => self.execution.stretches.push(Stretch { range, count, function }),
        }
    }

    /// Runs a stub, or an old entrance, as far as its jump.
    fn pass_through(&mut self, at: Address<F::Space>, count: u64, function: Option<InputAddr>) {
        let mut code = self.binary.arch().decode(self.file.code_at(at), at);
        let jump = code.find(|instruction| instruction.flow() != Flow::Next);
        self.run(at..jump.map_or(at, |jump| jump.end()), count, function);
    }

    /// Notes where an instruction leads that runs `count` times and jumps `jumps` times.
    fn follow(&mut self, action: Action<F::Space>, [count, jumps]: [u64; 2]) {
        match action {
            Action::Call(Some(to)) | Action::Jump(to) => add(&mut self.transfers, (to, count)),
            Action::Branch(_, to) => {
                self.execution.tally.branches_taken += u128::from(jumps);
                add(&mut self.transfers, (to, jumps));
            }
            _ => {}
        }
    }

    /// Runs a function at its old address. `share` gives what is left there of each block's runs.
    pub fn original(
        &mut self,
        CountedFunction { function, counts, .. }: &CountedFunction,
        share: impl Fn(BlockId) -> f64,
    ) {
        for (id, block) in function.blocks.iter_enumerated().filter(|&(id, _)| counts.blocks[id] > 0) {
            let taken = match block.exit {
                Exit::Branch { .. } | Exit::ShortBranch { .. } => counts.edges[id][1],
                _ => 0,
            };
            let runs = [counts.blocks[id], taken].map(|count| (count as f64 * share(id)).round() as u64);
            let range =
                F::place_of(block.body.start)..F::place_of(if block.stops { block.body.end } else { block.last.end });
            // Its calls are read from the file, where they may have been led to copies.
            steps(self.binary.arch(), self.bytes(&range), range.start).for_each(|step| self.follow(step.action, runs));
            self.run(range, runs[0], Some(function.address()));
        }
    }

    pub fn finish(mut self) -> Execution<F::Space> {
        for (stub, count) in std::mem::take(&mut self.transfers) {
            if self.binary.plt_slot(F::in_input(stub)).is_some() {
                self.pass_through(stub, count, None);
            }
        }
        self.execution
    }
}

impl Recorder<'_, '_, OutputFile<'_>> {
    /// `counts` are those of the copy's lines.
    pub fn copy(&mut self, copy: &Copy, counts: &[[u64; 2]]) -> Vec<FragmentHeat> {
        let main = match copy.hot.counts.blocks.iter().max() {
            None | Some(0) => "cold",
            Some(&most) if most <= START_UP_RUNS => "start-up",
            _ => "hot",
        };
        let mut lines = copy.lines.iter().zip(counts).peekable();
        let fragments = copy.fragments.iter().enumerate().map(|(number, range)| {
            let earlier = self.execution.tally.instructions;
            while let Some((line, &runs)) = lines.next_if(|(line, _)| line.step.range.start < range.end) {
                if runs[0] > 0 {
                    self.run(line.step.range.clone(), runs[0], Some(copy.hot.function.address()));
                    // A jump within the copy is no arrival.
                    let stays = matches!(line.step.action, Action::Jump(to) | Action::Branch(_, to) if copy.line_at(to).is_some());
                    match line.step.action {
                        Action::Branch(..) if stays => self.execution.tally.branches_taken += u128::from(runs[1]),
                        action if !stays => self.follow(action, runs),
                        _ => {}
                    }
                }
            }
            let instructions = self.execution.tally.instructions - earlier;
            FragmentHeat { area: if number == 0 { main } else { "cold" }, range: range.clone(), instructions }
        });
        fragments.collect()
    }

    /// What does not go straight to a copy passes its old entrance.
    pub fn bounce<'h>(&mut self, inlining: &Inlining, copied: impl Iterator<Item = &'h CountedFunction<'h>>) {
        let (output, mut straight) = (self.file, FxHashMap::default());
        for (&to, &count) in self.transfers.iter().filter(|(to, _)| output.code().contains(to)) {
            add(&mut straight, (output.old_target(to), count));
        }
        for hot @ CountedFunction { function, .. } in copied {
            for id in function.block_ids().filter(|&id| function.block(id).is_entrance) {
                let at = function.block(id).body.start;
                let in_table = || function.tables.iter().any(|table| table.blocks.contains(&id));
                let by_pointer = match is_value(self.binary, at) && (id == function.entry || !in_table()) {
                    true => inlining.arrivals(hot, id).saturating_sub(straight.get(&at).copied().unwrap_or(0)),
                    false => 0,
                };
                let count = by_pointer.max(self.transfers.get(&at.kept()).copied().unwrap_or(0));
                if count > 0 {
                    self.pass_through(at.kept(), count, Some(function.address()));
                }
            }
        }
    }
}
