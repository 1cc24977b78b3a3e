//! Carries a profile's counts over to a copy, of which only the bytes and their origins are known.
//!
//! A copied instruction runs as often as its original, and several copies of one share its count.
//! What the rewrite added or replaced runs as often as control flows into it, and each branch
//! divides that flow as the profile says.

use super::copies::{Copy, Line};
use super::functions::{Functions, ratio};
use super::inlining::Inlining;
use super::steps::Action;
use hotcold_binary::cfg::{BlockId, Exit, Role};
use hotcold_counts::CountedFunction;
use hotcold_ids::{InputAddr, OutputAddr, within};
use hotcold_isa::{Condition, Test};
use hotcold_profile::Transfer;
use hotcold_profile::origins::OriginKind;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;

/// Each pass carries the flow over one more jump backwards between two copied instructions.
const PASSES: usize = 6;

/// The copies of one old instruction within one inlined call, or outside of all.
#[derive(Default)]
struct Anchor {
    total: f64,
    copies: u32,
    inflow: f64,
}

/// What is known of one line before the flow is followed.
#[derive(Clone, Default)]
struct Node {
    anchor: Option<usize>,
    /// From calls, tables and exceptions.
    arrivals: f64,
    /// The line that it jumps to, if that is in this copy.
    target: Option<usize>,
    /// The shares of its runs that jump, and that go on to the next line.
    jumping: f64,
    falling: f64,
}

/// For each line, how often it runs and how often it jumps.
pub fn counts<'a>(functions: &Functions<'_, 'a>, inlining: &Inlining, copy: &Copy<'_, 'a>) -> Vec<[u64; 2]> {
    let carrier = Carrier { functions, inlining, copy };
    let (nodes, mut anchors) = carrier.network();
    let (mut jumped_into, mut inflows) = (vec![0.0; nodes.len()], vec![0.0; nodes.len()]);
    let mut counts = vec![0.0; nodes.len()];
    for _ in 0..PASSES {
        let mut falling = 0.0;
        for (index, node) in nodes.iter().enumerate() {
            let inflow: f64 = f64::max(node.arrivals + falling + jumped_into[index], 0.0);
            let count = node.anchor.map_or(inflow, |anchor| {
                let anchor = &mut anchors[anchor];
                anchor.inflow += inflow - std::mem::replace(&mut inflows[index], inflow);
                let has_flow = anchor.inflow >= 0.5;
                anchor.total * if has_flow { (inflow / anchor.inflow).min(1.0) } else { 1.0 / f64::from(anchor.copies) }
            });
            if let Some(target) = node.target {
                jumped_into[target] += (count - counts[index]) * node.jumping;
            }
            (counts[index], falling) = (count, count * node.falling);
        }
    }
    let rounded = |(count, node): (f64, &Node)| [count, count * node.jumping].map(|count| count.round() as u64);
    counts.into_iter().zip(&nodes).map(rounded).collect()
}

struct Carrier<'c, 'a> {
    functions: &'c Functions<'c, 'a>,
    inlining: &'c Inlining,
    copy: &'c Copy<'c, 'a>,
}

impl Carrier<'_, '_> {
    fn network(&self) -> (Vec<Node>, Vec<Anchor>) {
        let lines = &self.copy.lines;
        let (mut nodes, mut anchors) = (vec![Node::default(); lines.len()], Vec::<Anchor>::new());
        let mut numbers = FxHashMap::default();
        for (index, (line, node)) in lines.iter().zip(&mut nodes).enumerate() {
            (node.jumping, node.falling) = match line.step.action {
                Action::Plain(_) => (0.0, 1.0),
                Action::Call(_) => (0.0, if self.never_returns(line) { 0.0 } else { 1.0 }),
                Action::Jump(_) => (1.0, 0.0),
                Action::Branch(condition, _) => {
                    let taken = self.share_taken(index, condition);
                    (taken, 1.0 - taken)
                }
                Action::Leave => (0.0, 0.0),
            };
            if let Action::Jump(to) | Action::Branch(_, to) = line.step.action {
                node.target = self.copy.line_at(to);
            }
            node.anchor = self.own_count(line).map(|total| {
                let number = *numbers.entry((line.origin.old, line.origin.inlined_at)).or_insert_with(|| {
                    anchors.push(Anchor { total, ..Anchor::default() });
                    anchors.len() - 1
                });
                anchors[number].copies += 1;
                number
            });
        }
        self.add_arrivals(&mut nodes);
        (nodes, anchors)
    }

    fn block_of(&self, line: &Line) -> Option<(&CountedFunction<'_>, BlockId)> {
        let hot = match line.origin.inlined_at {
            Some(_) => self.functions.at(line.origin.old)?,
            None => self.copy.hot,
        };
        Some((hot, hot.function.block_containing(line.origin.old)?))
    }

    /// How often all copies of a line run together, where the profile says so.
    fn own_count(&self, line: &Line) -> Option<f64> {
        let ((hot, id), old) =
            (self.block_of(line).filter(|_| line.origin.kind == OriginKind::Copied)?, line.origin.old);
        let block = hot.function.block(id);
        // A guard takes some of the runs away from an indirect call, or from all of a table's jump.
        let follows_table_load = || {
            hot.function.sites_in(block.body.start..old + 1).iter().any(|site| matches!(site.role, Role::TableLoad(_)))
        };
        if !line.starts_run && old != block.body.start || self.copy.is_guarded(old) || follows_table_load() {
            return None;
        }
        let share = match line.origin.inlined_at {
            Some(site) => self.inlining.share_at(site, hot),
            None => self.inlining.share_left(hot, id),
        };
        Some(if block.stops && old >= block.body.end { 0.0 } else { hot.counts.blocks[id] as f64 * share })
    }

    fn never_returns(&self, call: &Line) -> bool {
        self.block_of(call).is_some_and(|(hot, id)| {
            let block = hot.function.block(id);
            let later = || hot.function.sites_in(call.origin.old + 1..block.body.end).iter();
            block.stops && later().all(|site| matches!(site.role, Role::Plain))
        })
    }

    fn share_taken(&self, index: usize, condition: Option<Condition>) -> f64 {
        let Some((hot, id)) = self.block_of(&self.copy.lines[index]) else { return 0.0 };
        // A condition, and how often it holds. The copy may test its inverse.
        let (tested, holds) = match (self.copy.guard(index), hot.function.block(id).exit) {
            (Some(_), _) if self.is_table_load(index) => match self.guarded_case(index) {
                Some(case) => (Some(Condition::EQUAL), ratio(hot.counts.arrivals[case], hot.counts.blocks[id])),
                // An index is taken to lie within its table.
                None => (Some(Condition::NOT_BELOW), 0.0),
            },
            (Some(held), _) => (Some(Condition::EQUAL), self.share_of_target(index, &held)),
            (None, exit) => {
                let [next, taken] = hot.counts.edges[id];
                let tested = if let Exit::Branch { condition, .. } = exit { Some(condition) } else { None };
                (tested, ratio(taken, next + taken))
            }
        };
        if condition == tested { holds } else { 1.0 - holds }
    }

    fn is_table_load(&self, index: usize) -> bool {
        let old = self.copy.lines[index].origin.old;
        self.copy.hot.function.sites_in(old.byte()).iter().any(|site| matches!(site.role, Role::TableLoad(_)))
    }

    /// If the line at `index` tests a table's index for the usual one, the block to which that leads.
    fn guarded_case(&self, index: usize) -> Option<BlockId> {
        let (CountedFunction { function, counts, .. }, line) = (self.copy.hot, &self.copy.lines[index]);
        let Action::Branch(Some(condition), _) = line.step.action else { return None };
        if condition.test != Test::Equal || !self.is_table_load(index) {
            return None;
        }
        let Exit::Table(table) = function.block(function.block_containing(line.origin.old)?).exit else { return None };
        function.tables[table].blocks.iter().copied().max_by_key(|&case| counts.arrivals[case])
    }

    /// How often an indirect call has the target with which the guard at `index` compares it.
    /// The commoner targets were tested before. A slot of the PLT always holds the file's own function.
    fn share_of_target(&self, index: usize, held: &[OutputAddr]) -> f64 {
        let site = self.copy.lines[index].origin.old;
        let share_at = |at: InputAddr| {
            let targets = within(&self.functions.profile.indirect, at.byte(), |call| call.from);
            let target = targets.iter().find(|call| held.contains(&call.to.kept()))?;
            let rank = |call: &Transfer| (Reverse(call.count), call.to);
            let (hits, tested) = (target.count, targets.iter().filter(|call| rank(call) < rank(target)));
            let commoner: u64 = tested.map(|call| call.count).sum();
            let hot = self.functions.at(at)?;
            Some(ratio(hits, hot.counts.blocks[hot.function.block_containing(at)?].saturating_sub(commoner)))
        };
        [site].into_iter().chain(self.inlining.indirect_jumps_at(site)).find_map(share_at).unwrap_or(1.0)
    }

    /// Calls, tables and exceptions reach the line that begins a block, and never a repeat of it.
    fn add_arrivals(&self, nodes: &mut [Node]) {
        let (hot, lines) = (self.copy.hot, &self.copy.lines);
        let function = &hot.function;
        let guarded_cases: FxHashSet<BlockId> = (0..lines.len()).filter_map(|index| self.guarded_case(index)).collect();
        let mut beginnings = FxHashMap::from_iter([(function.entry, (false, 0))]);
        for (index, line) in lines.iter().enumerate().filter(|(_, line)| line.origin.kind != OriginKind::Added) {
            if let Some(id) = function.block_starting_at(line.origin.inlined_at.unwrap_or(line.origin.old)) {
                let is_fallen_into = index > 0 && nodes[index - 1].falling > 0.0;
                let known = beginnings.entry(id).or_insert((is_fallen_into, index));
                if nodes[index].anchor.is_some() && line.origin.inlined_at.is_none() {
                    *known = (is_fallen_into, index).min(*known);
                }
            }
        }
        for (id, (_, index)) in beginnings.into_iter().filter(|(id, _)| !guarded_cases.contains(id)) {
            nodes[index].arrivals += self.inlining.arrivals(hot, id) as f64;
        }
    }
}
