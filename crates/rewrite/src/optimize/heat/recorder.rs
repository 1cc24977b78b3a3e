//! Follows execution through the bytes of one file.

use super::copies::{Copy, Output};
use super::inlining::Inlining;
use super::{FragmentHeat, Hot, Tally, add, is_value};
use crate::Address;
use crate::elf::Elf;
use crate::function::{BlockId, Exit};
use crate::optimize::placement::START_UP_RUNS;
use crate::survey::Survey;
use crate::x86_64::steps::{Action, steps};
use crate::x86_64::tally::straight_length;
use rustc_hash::FxHashMap;
use std::ops::Range;

#[derive(Default)]
pub struct Execution {
    /// In no order, and they may overlap.
    pub stretches: Vec<Stretch>,
    pub tally: Tally,
}

/// Instructions that each ran `count` times.
pub struct Stretch {
    pub range: Range<Address>,
    pub count: u64,
    /// Its entry; none in the procedure linkage table.
    pub function: Option<Address>,
}

pub struct Recorder<'r, 'a> {
    survey: &'r Survey<'a>,
    elf: &'r Elf<'r>,
    execution: Execution,
    /// How often direct calls and jumps go to each address.
    transfers: FxHashMap<Address, u64>,
}

impl<'r, 'a> Recorder<'r, 'a> {
    pub fn new(survey: &'r Survey<'a>, elf: &'r Elf) -> Self {
        Self { survey, elf, execution: Execution::default(), transfers: FxHashMap::default() }
    }

    fn bytes(&self, range: &Range<Address>) -> &'r [u8] {
        self.elf.bytes_at(range.start).get(..range.len()).unwrap_or_default()
    }

    fn run(&mut self, range: Range<Address>, count: u64, function: Option<Address>) {
        if count == 0 || range.is_empty() {
            return;
        }
        self.execution.tally.add(self.bytes(&range), count);
        match self.execution.stretches.last_mut() {
            Some(last) if (last.range.end, last.count, last.function) == (range.start, count, function) => {
                last.range.end = range.end
            }
            _ => self.execution.stretches.push(Stretch { range, count, function }),
        }
    }

    /// Runs a stub, or an old entrance, as far as its jump.
    fn pass_through(&mut self, at: Address, count: u64, function: Option<Address>) {
        self.run(at..at + straight_length(self.elf.bytes_at(at)), count, function);
    }

    /// Notes where an instruction leads that runs `count` times and jumps `jumps` times.
    fn follow(&mut self, action: Action, [count, jumps]: [u64; 2]) {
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
    pub fn original(&mut self, Hot { function, counts, .. }: &Hot, share: impl Fn(BlockId) -> f64) {
        for (id, block) in (0..).zip(&function.blocks).filter(|&(id, _)| counts.blocks[id as usize] > 0) {
            let taken = match block.exit {
                Exit::Branch { .. } | Exit::ShortBranch { .. } => counts.edges[id as usize][1],
                _ => 0,
            };
            let runs = [counts.blocks[id as usize], taken].map(|count| (count as f64 * share(id)).round() as u64);
            let range = block.body.start..if block.stops { block.body.end } else { block.last.end };
            // Its calls are read from the file, where they may have been led to copies.
            steps(self.bytes(&range), range.start).for_each(|step| self.follow(step.action, runs));
            self.run(range, runs[0], Some(function.address()));
        }
    }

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
    pub fn bounce<'h>(&mut self, output: &Output, inlining: &Inlining, copied: impl Iterator<Item = &'h Hot<'h>>) {
        let mut straight = FxHashMap::default();
        for (&to, &count) in self.transfers.iter().filter(|(to, _)| output.code().contains(to)) {
            add(&mut straight, (output.old_target(to), count));
        }
        for hot @ Hot { function, .. } in copied {
            for id in function.block_ids().filter(|&id| function.block(id).is_entrance) {
                let at = function.block(id).body.start;
                let in_table = || function.tables.iter().any(|table| table.blocks.contains(&id));
                let by_pointer = match is_value(self.survey, at) && (id == function.entry || !in_table()) {
                    true => inlining.arrivals(hot, id).saturating_sub(straight.get(&at).copied().unwrap_or(0)),
                    false => 0,
                };
                let count = by_pointer.max(self.transfers.get(&at).copied().unwrap_or(0));
                if count > 0 {
                    self.pass_through(at, count, Some(function.address()));
                }
            }
        }
    }

    pub fn finish(mut self) -> Execution {
        for (stub, count) in std::mem::take(&mut self.transfers) {
            if self.survey.plt_slot(stub).is_some() {
                self.pass_through(stub, count, None);
            }
        }
        self.execution
    }
}
