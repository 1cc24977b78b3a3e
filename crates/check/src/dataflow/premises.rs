//! Proves what the copy of a jump table rests on: the base and the anchor hold the claimed
//! addresses, and the index lies within the entries that were copied.
//!
//! Each is a goal that is carried backward through the copy, along every edge, until an instruction
//! meets it. A goal that reaches an entrance has failed, as nothing is known there.

use crate::address::{New, Old};
use crate::dispatch::Dispatch;
use crate::goal::{Before, Bound, Goal};
use crate::idioms::Idioms;
use crate::isa::{Flow, Isa, Operation};
use crate::pair::Pair;
use crate::unwind::Cursor;
use rustc_hash::{FxHashMap, FxHashSet};

/// A table is a node of the graph too. This bit, set in its address, tells it from code.
const TABLE: u64 = 1 << 63;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Edge {
    FallsThrough,
    Jumps,
    Throws,
    /// From a table, which stands between its jumps and its targets.
    Entry,
}

/// The control flow of one function's copy.
#[derive(Default)]
struct Graph {
    /// A bit for the start of each instruction, by address over 64.
    starts: FxHashMap<u64, u64>,
    /// Target, source and kind of all edges but those that fall through. Sorted.
    edges: Vec<(New, New, Edge)>,
}

fn falls_through(operation: &impl Operation) -> bool {
    !matches!(operation.flow(), Flow::Jump | Flow::IndirectJump | Flow::Return) && operation.is_valid()
}

impl Graph {
    fn of<A: Isa>(pair: &Pair<A>, states: &mut Cursor<New>, entrances: &[(Old, New)], dispatches: &[Dispatch]) -> Self {
        let (mut graph, mut tables) = (Self::default(), FxHashSet::default());
        let mut pending: Vec<New> = entrances.iter().map(|entrance| entrance.1).collect();
        for dispatch in dispatches {
            let table = New(TABLE | dispatch.tables.1.0);
            graph.edges.push((table, dispatch.jumps().1, Edge::Jumps));
            let entries = if tables.insert((table, dispatch.claim)) { dispatch.claim.entries } else { 0 };
            let targets = (0..entries).filter_map(|index| dispatch.entry(pair, index));
            graph.edges.extend(targets.map(|(_, target)| (target, table, Edge::Entry)));
        }
        // Beyond an entrance or in old code, no goal is sought.
        let is_inner = |address: &New| !pair.manifest.originals.contains_key(address) && pair.is_new_code(*address);
        pending.extend(graph.edges.iter().map(|edge| edge.0).filter(is_inner));
        while let Some(mut at) = pending.pop() {
            while graph.mark(at) {
                let instruction = pair.new.decode(at);
                let jumps = instruction.has_target() && !instruction.is_direct_call();
                let jump = jumps.then(|| (instruction.target(), Edge::Jumps));
                let throw = states.at(at).handler.pad().map(|pad| (pad, Edge::Throws));
                for (to, kind) in jump.into_iter().chain(throw).filter(|edge| is_inner(&edge.0)) {
                    graph.edges.push((to, at, kind));
                    pending.push(to);
                }
                if !falls_through(&*instruction) {
                    break;
                }
                at = instruction.end();
            }
        }
        graph.edges.sort_unstable();
        graph
    }

    /// Returns whether the address was not marked before.
    fn mark(&mut self, New(address): New) -> bool {
        let word = self.starts.entry(address / 64).or_default();
        std::mem::replace(word, *word | 1 << (address % 64)) != *word
    }

    fn predecessors<A: Isa>(&self, pair: &Pair<A>, address: New) -> impl Iterator<Item = (New, Edge)> {
        let is_start = |at: &u64| self.starts.get(&(at / 64)).is_some_and(|word| word >> (at % 64) & 1 == 1);
        let leads_here =
            move |&at: &New| Some(pair.new.decode(at)).is_some_and(|it| it.end() == address && falls_through(&*it));
        // A branch may skip a prefix, so that two instructions end at one place.
        let starts = (address.0.saturating_sub(A::LONGEST_INSTRUCTION)..address.0).rev().filter(is_start).take(2);
        let before = starts.map(New).filter(leads_here).map(|at| (at, Edge::FallsThrough));
        let edges = self.edges[self.edges.partition_point(|edge| edge.0 < address)..].iter();
        before.chain(edges.take_while(move |edge| edge.0 == address).map(|edge| (edge.1, edge.2)))
    }
}

/// What must hold at `from` for `goal` to hold at the other end of the edge.
fn before<A: Idioms>(pair: &Pair<A>, scratch: &mut A::Scratch, goal: Goal, from: New, edge: Edge) -> Before {
    if edge == Edge::Entry {
        return Before::Needs(goal);
    }
    let (instruction, register) = (pair.new.decode(from), goal.register().location());
    // Compiled code uses a register after a call only if the call keeps it or returns a result in it.
    let is_call = instruction.is_direct_call() || instruction.is_indirect_call();
    let only_counts = || pair.manifest.routines.iter().any(|routine| routine.address == instruction.target());
    let writes = is_call && register & A::RESULTS != 0 && !only_counts()
        || A::access(&instruction, scratch).may_write & register != 0;
    match (edge, goal) {
        (Edge::Throws, Goal::Holds(..)) if !writes && register & A::CALLEE_SAVED != 0 => Before::Needs(goal),
        (Edge::Throws, _) => Before::Fails,
        _ => A::goal_before(pair, &instruction, goal, edge == Edge::Jumps, writes),
    }
}

/// Returns the first dispatch with a premise that cannot be proven.
pub fn find_unproven<'d, A: Idioms>(
    pair: &Pair<A>,
    states: &mut Cursor<New>,
    entrances: &[(Old, New)],
    dispatches: &'d [Dispatch],
) -> Option<&'d Dispatch> {
    if dispatches.is_empty() {
        return None;
    }
    let graph = Graph::of(pair, states, entrances, dispatches);
    let (mut scratch, mut sought) = (A::Scratch::default(), FxHashSet::default());
    dispatches.iter().find(|dispatch| {
        let (load, claim) = (dispatch.loads().1, dispatch.claim);
        let bound = Bound { register: dispatch.index, bytes: 8, limit: claim.entries, slack: None };
        let mut pending = vec![(load, Goal::Below(bound))];
        pending.extend(dispatch.base.map(|register| (load, Goal::Holds(register, claim.base_value))));
        pending.extend(dispatch.anchor.map(|(at, register)| (at, Goal::Holds(register, claim.anchor))));
        while let Some((at, goal)) = pending.pop() {
            let mut predecessors = graph.predecessors(pair, at).peekable();
            if pair.manifest.originals.contains_key(&at) || predecessors.peek().is_none() {
                return true;
            }
            for (from, edge) in predecessors {
                match before(pair, &mut scratch, goal, from, edge) {
                    Before::Met => {}
                    Before::Needs(goal) => pending.extend(sought.insert((from, goal)).then_some((from, goal))),
                    Before::Fails => return true,
                }
            }
        }
        false
    })
}
