//! Choosing the regions of one function that are worth outlining.
//!
//! Cold blocks are cut into single-entry parts. That shreds exception handling, where many landing
//! pads join one chain of cleanups, so connected cold code is also weighed as a whole, with several
//! entries, and taken that way where it saves more.

use std::fmt;

use hotcold_flow::{Node, coldness, regions};
use hotcold_ir::{Block, Cfg, Function, Instruction, Opcode, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::extract::{self, Shape};
use crate::options::Options;
use crate::report::Report;
use crate::{movable, size};

/// Bounds the sets that record which entry needs which value.
const MOST_ENTRIES: usize = 1024;
/// A profile finds many more small regions, which add more to the whole than they take from the hot.
const PROFILED_THRESHOLD: i64 = 16;
/// What a part is charged for its FDE and its row in `.eh_frame_hdr`. They take twice as much and
/// more, but merged parts share them.
const UNWIND_ENTRY: i64 = 16;
const SAVED_REGISTERS: i64 = 64;

pub struct Plan {
    pub regions: Vec<Region>,
    /// Small cold dead ends. They belong to no region; each that leads to one takes a copy.
    pub copied: FxHashSet<Block>,
}

pub struct Region {
    pub nodes: Vec<Node>,
    pub size: i64,
    /// Of the call that takes its place.
    pub cost: i64,
    entries: usize,
    inputs: usize,
    outputs: usize,
    exits: usize,
}

impl Region {
    /// The call, and what the part does to receive the values that it passes.
    pub fn whole_cost(&self) -> i64 {
        self.cost * 5 / 4
    }
}

impl fmt::Display for Region {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { size, cost, entries, inputs, outputs, exits, .. } = self;
        write!(
            out,
            "about {size} bytes for a call of {cost} (blocks: {}, entries: {entries}, inputs: {inputs}, outputs: {outputs}, exits: {exits})",
            self.nodes.len()
        )
    }
}

struct Planner<'a> {
    cfg: &'a Cfg,
    cold: &'a [bool],
    options: &'a Options,
    threshold: i64,
    copied: FxHashSet<Block>,
}

pub fn plan(cfg: &Cfg, cold: &[bool], options: &Options, report: &mut Report) -> Plan {
    let graph = &cfg.graph;
    let usual = usual_threshold(cfg.function);
    let mut planner =
        Planner { threshold: options.threshold.unwrap_or(usual), cfg, cold, options, copied: FxHashSet::default() };
    let free = planner.free_blocks(report);
    let (single, several) = (planner.single_entry(&free), |class: &dyn Fn(Node) -> Option<bool>| {
        let groups = regions::components(graph, class).into_iter();
        groups.filter_map(|nodes| planner.weigh(nodes)).filter(|region| region.entries > 1).collect::<Vec<_>>()
    });

    // Code that never comes back can always share a call, even where the whole cannot.
    let comes_back = regions::reaching(graph, |node| {
        let block = cfg.block(node);
        block.returns() || !(free[node as usize] || planner.copied.contains(&block))
    });
    let by_ending = several(&|node| free[node as usize].then_some(comes_back[node as usize]));
    let whole = several(&|node| free[node as usize].then_some(true));
    let chosen = planner.improve(planner.improve(single, by_ending, &free), whole, &free);

    let (regions, refused): (Vec<_>, Vec<_>) = chosen.into_iter().partition(|region| planner.gain(region) > 0);
    for region in refused {
        report.missed("TooSmall", cfg.block(region.nodes[0]).landmark(), || {
            format!(
                "cold code stays in {}: {region}, and the threshold is {}",
                cfg.function.display_name(),
                planner.threshold
            )
        });
    }
    Plan { regions, copied: planner.copied }
}

/// Where exceptions are thrown or handled, parts repeat each other so much that merging pays for their entries.
fn usual_threshold(function: Function) -> i64 {
    let meets_exceptions = !function.has("nounwind") || function.personality().is_some();
    let entry = if function.has("uwtable") && !meets_exceptions { UNWIND_ENTRY } else { 0 };
    entry.max(if function.entry_count().is_some() { PROFILED_THRESHOLD } else { 0 })
}

impl Planner<'_> {
    /// The cold blocks that may be put into regions.
    fn free_blocks(&mut self, report: &mut Report) -> Vec<bool> {
        let (cfg, graph) = (self.cfg, &self.cfg.graph);
        let after_pads = (!self.options.eh || !movable::has_itanium_unwinding(cfg.function))
            .then(|| coldness::spread(graph, |node| cfg.block(node).landing_pad().is_some(), |_| false));
        let mut free = vec![false; graph.node_count()];
        for node in graph.nodes().filter(|&node| self.cold[node as usize]) {
            let block = cfg.block(node);
            if after_pads.as_ref().is_some_and(|after| after[node as usize] || movable::handles_exceptions(block)) {
                continue;
            }
            if !movable::can_move(block) {
                report.missed("Pinned", block.landmark(), || {
                    format!(
                        "a cold block stays in {}: it depends on its function's frame or labels, or has a call that must not move",
                        cfg.function.display_name()
                    )
                });
            } else if extract::is_small_dead_end(block) {
                self.copied.insert(block);
            } else {
                free[node as usize] = true;
            }
        }
        free
    }

    fn single_entry(&self, free: &[bool]) -> Vec<Region> {
        let parts = regions::single_entry_parts(&self.cfg.graph, free).into_iter();
        parts.filter_map(|nodes| self.weigh(nodes)).collect()
    }

    /// What outlining saves beyond the threshold; zero if it is not to be done.
    fn gain(&self, region: &Region) -> i64 {
        match self.options.force {
            // Squared, so that one large region wins over its pieces.
            true => (region.nodes.len() as i64).pow(2),
            false => (region.size - region.whole_cost()).saturating_sub(self.threshold).max(0),
        }
    }

    /// Puts each of the disjoint `rivals` in place of the regions that it overlaps, if that gains
    /// more. What is left of those is cut into single-entry parts again.
    fn improve(&self, current: Vec<Region>, rivals: Vec<Region>, free: &[bool]) -> Vec<Region> {
        let mut rival_of = vec![None; free.len()];
        for (number, rival) in rivals.iter().enumerate() {
            rival.nodes.iter().for_each(|&node| rival_of[node as usize] = Some(number));
        }
        let overlapped = |region: &Region| -> FxHashSet<usize> {
            region.nodes.iter().filter_map(|&node| rival_of[node as usize]).collect()
        };
        let mut margins: Vec<i64> = rivals.iter().map(|rival| self.gain(rival)).collect();
        for region in &current {
            overlapped(region)
                .into_iter()
                .for_each(|rival| margins[rival] = margins[rival].saturating_sub(self.gain(region)));
        }
        if margins.iter().all(|&margin| margin <= 0) {
            return current;
        }
        let mut kept = current;
        kept.retain(|region| overlapped(region).into_iter().all(|rival| margins[rival] <= 0));
        kept.extend(rivals.into_iter().zip(&margins).filter(|&(_, &margin)| margin > 0).map(|(rival, _)| rival));
        let mut left = free.to_vec();
        kept.iter().flat_map(|region| &region.nodes).for_each(|&node| left[node as usize] = false);
        kept.extend(self.single_entry(&left));
        kept.sort_by_key(|region| region.nodes[0]);
        kept
    }

    /// `None` if the blocks cannot share one call.
    fn weigh(&self, nodes: Vec<Node>) -> Option<Region> {
        let shape = Shape::new(self.cfg.blocks(&nodes));
        let real_exits = shape.exits().filter(|(_, to)| !self.copied.contains(to));
        let returns = shape.blocks.iter().filter(|block| block.returns()).map(|&block| (block, block));
        let (leaving, targets): (Vec<Block>, FxHashSet<Block>) = real_exits.chain(returns).unzip();
        let entries = shape.entries.len();
        if entries > MOST_ENTRIES {
            return None;
        }
        if entries > 1 && !leaving.is_empty() {
            let from_warm =
                |entry: &Block| entry.predecessors().any(|source| !self.cold[self.cfg.node(source) as usize]);
            if !shape.entries.iter().all(from_warm) || !shape.adds_no_paths(&leaving) {
                return None;
            }
        }

        let (inputs, outputs, exits) = (inputs(&shape), self.outputs(&shape, &targets), targets.len());
        let numbering = if entries > 1 { entries as i64 * (size::JUMP + 2) } else { 0 };
        // One register is set aside for the number of the entry.
        let stacked = inputs.len().saturating_sub(size::ARGUMENT_REGISTERS - 1) as i64 * size::ADDRESS;
        let passing: i64 = inputs.iter().map(|&input| size::of_argument(input)).sum();
        let rejoining = if exits == 0 { 0 } else { size::JUMP + (exits as i64 - 1) * (size::MOVE + size::JUMP) };
        // A call where there was none makes the hot path save the registers that live across it.
        let is_first_call = !shape.instructions().any(Instruction::is_real_call);
        let goes_on = targets.iter().any(|&target| !shape.contains(target) && !extract::only_returns(target));
        let saving = if is_first_call && goes_on { SAVED_REGISTERS } else { 0 };
        let cost = saving + size::CALL + numbering + passing + stacked + outputs as i64 * size::MOVE + rejoining;
        Some(Region { nodes, size: merged_size(&shape), cost, entries, inputs: inputs.len(), outputs, exits })
    }

    /// Values for the phis of different exits share their registers.
    fn outputs(&self, shape: &Shape, targets: &FxHashSet<Block>) -> usize {
        let uses_directly = |user: Instruction| {
            !shape.contains(user.block()) && !user.is(Opcode::LLVMPHI) && !self.copied.contains(&user.block())
        };
        let direct = shape.instructions().filter(|output| output.using_instructions().any(uses_directly)).count();
        let mut phis: FxHashMap<Block, FxHashSet<Instruction>> = FxHashMap::default();
        for user in shape.instructions().flat_map(|output| output.using_instructions()) {
            if user.is(Opcode::LLVMPHI) && targets.contains(&user.block()) {
                phis.entry(user.block()).or_default().insert(user);
            }
        }
        direct + phis.values().map(FxHashSet::len).max().unwrap_or(0)
    }
}

/// Code generation gives variables that are not live together one slot, and then merges the cleanups
/// that have become the same. It cannot do so once the slots are parameters, so blocks that repeat
/// but for their slots count for little.
fn merged_size(shape: &Shape) -> i64 {
    let mut seen = FxHashSet::default();
    let size = |&block: &Block| {
        let code = || block.body().filter(|&at| size::of_instruction(at) > 0);
        let constants = code().flat_map(|at| at.operands()).filter(|operand| operand.is_constant());
        let outline = (code().map(|at| at.opcode() as u32).collect::<Vec<_>>(), constants.collect::<Vec<_>>());
        let is_slot = |value| extract::origin(value).as_instruction().is_some_and(|at| at.is(Opcode::LLVMAlloca));
        let repeats =
            shape.entries.len() > 1 && code().flat_map(|at| at.operands()).any(is_slot) && !seen.insert(outline);
        size::of_block(block) / if repeats { 2 } else { 1 }
    };
    shape.blocks.iter().map(size).sum()
}

fn inputs(shape: &Shape) -> FxHashSet<Value> {
    let users = shape.instructions().filter(|user| !user.is_lifetime_marker() && !user.is(Opcode::LLVMPHI));
    let imported = users.flat_map(|user| user.operands()).filter(|&value| shape.imports(value));
    let mut inputs: FxHashSet<Value> = imported.map(extract::origin).filter(|value| value.is_local()).collect();
    inputs.retain(|value| {
        !value
            .as_instruction()
            .is_some_and(|slot| slot.is_stack_slot() && extract::is_used_only_in(slot, |block| shape.contains(block)))
    });
    let from_outside = |&(_, source): &(Value, Block)| !shape.contains(source);
    let gathered = shape
        .entries
        .iter()
        .flat_map(|entry| entry.phis())
        .filter(|phi| phi.incoming().filter(from_outside).any(|(value, _)| value.is_local()));
    let first_pad = shape.entries.iter().find_map(|entry| entry.landing_pad());
    inputs.extend(gathered.map(|phi| phi.value()).chain(first_pad.map(|pad| pad.value())));
    inputs
}
