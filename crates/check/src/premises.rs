//! Proves what the copy of a jump table rests on: the base and the anchor hold the claimed
//! addresses, and the index lies within the entries that were copied.
//!
//! Each is a goal that is carried backward through the copy, along every edge, until an instruction
//! meets it. A goal that reaches an entrance has failed, as nothing is known there.

use crate::Pair;
use crate::dispatch::Dispatch;
use crate::frames::Cursor;
use crate::handlers::Handler;
use crate::liveness::{Access, location};
use iced_x86::{Code, ConditionCode, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use rustc_hash::{FxHashMap, FxHashSet};

const LONGEST_INSTRUCTION: u64 = 15;
/// Tells a table from code where its address names it in the graph.
const TABLE: u64 = 1 << 63;
const KEPT_BY_UNWINDER: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Goal {
    Holds(Register, u64),
    /// So many low bytes of the register are less than `limit`. Between a comparison and its branch,
    /// `slack` is 0 if the path was taken for "below", and 1 for "below or equal".
    Below {
        register: Register,
        bytes: usize,
        limit: u64,
        slack: Option<u64>,
    },
    UpperHalfZero(Register),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Edge {
    RunsOn,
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
    /// Target, source and kind of all edges but those that run on. Sorted.
    edges: Vec<(u64, u64, Edge)>,
}

fn runs_on(instruction: &Instruction) -> bool {
    let leaves = matches!(
        instruction.flow_control(),
        FlowControl::UnconditionalBranch | FlowControl::IndirectBranch | FlowControl::Return
    );
    !leaves && !instruction.is_invalid()
}

impl Graph {
    fn of(pair: &Pair, states: &mut Cursor, entrances: &[(u64, u64)], dispatches: &[Dispatch]) -> Self {
        let (mut graph, mut tables) = (Self::default(), FxHashSet::default());
        let mut pending: Vec<u64> = entrances.iter().map(|entrance| entrance.1).collect();
        for dispatch in dispatches {
            let table = TABLE | dispatch.tables.1;
            graph.edges.push((table, dispatch.jumps().1, Edge::Jumps));
            let entries = if tables.insert((table, dispatch.claim)) { dispatch.claim.entries } else { 0 };
            let targets = (0..entries).filter_map(|number| dispatch.entry(pair, number));
            graph.edges.extend(targets.map(|(_, target)| (target, table, Edge::Entry)));
        }
        // Beyond an entrance or in old code, no goal is sought.
        let is_inner = |address: &u64| !pair.manifest.originals.contains_key(address) && pair.is_new_code(*address);
        pending.extend(graph.edges.iter().map(|edge| edge.0).filter(is_inner));
        while let Some(mut at) = pending.pop() {
            while graph.mark(at) {
                let instruction = pair.new.decode(at);
                let jumps = instruction.op0_kind() == OpKind::NearBranch64 && !instruction.is_call_near();
                let jump = jumps.then(|| (instruction.near_branch_target(), Edge::Jumps));
                let throw = if let Handler::Land { pad, .. } = states.at(at).handler {
                    Some((pad, Edge::Throws))
                } else {
                    None
                };
                for (to, kind) in jump.into_iter().chain(throw).filter(|edge| is_inner(&edge.0)) {
                    graph.edges.push((to, at, kind));
                    pending.push(to);
                }
                if !runs_on(&instruction) {
                    break;
                }
                at = instruction.next_ip();
            }
        }
        graph.edges.sort_unstable();
        graph
    }

    /// Returns whether the address is new.
    fn mark(&mut self, address: u64) -> bool {
        let word = self.starts.entry(address / 64).or_default();
        std::mem::replace(word, *word | 1 << (address % 64)) != *word
    }

    fn predecessors(&self, pair: &Pair, address: u64) -> impl Iterator<Item = (u64, Edge)> {
        let is_start = |at: &u64| self.starts.get(&(at / 64)).is_some_and(|word| word >> (at % 64) & 1 == 1);
        let leads_here =
            move |at: &u64| Some(pair.new.decode(*at)).is_some_and(|it| it.next_ip() == address && runs_on(&it));
        // A branch may skip a prefix, so that two instructions end at one place.
        let before =
            (address.saturating_sub(LONGEST_INSTRUCTION)..address).rev().filter(is_start).take(2).filter(leads_here);
        let edges = self.edges[self.edges.partition_point(|edge| edge.0 < address)..].iter();
        before
            .map(|at| (at, Edge::RunsOn))
            .chain(edges.take_while(move |edge| edge.0 == address).map(|edge| (edge.1, edge.2)))
    }
}

/// What a goal becomes before an instruction.
enum Before {
    Met,
    Needs(Goal),
    Fails,
}

/// The register of an operand, unless that is one of the high bytes, or no register.
fn low_part(register: Register) -> Option<Register> {
    (register.is_gpr() && !(Register::AH..=Register::BH).contains(&register)).then(|| register.full_register())
}

struct Prover<'p, 'a> {
    pair: &'p Pair<'p, 'a>,
    factory: InstructionInfoFactory,
}

impl Prover<'_, '_> {
    /// Compiled code uses a register after a call only if the call keeps it or returns a result in it.
    fn writes(&mut self, instruction: &Instruction, register: Register) -> bool {
        let is_call = instruction.is_call_near() || instruction.is_call_near_indirect();
        let counts =
            || self.pair.manifest.routines.iter().any(|routine| routine.address == instruction.near_branch_target());
        is_call && matches!(register, Register::RAX | Register::RDX) && !counts()
            || Access::of(instruction, &mut self.factory).may_write & location(register) != 0
    }

    fn before(&mut self, goal: Goal, instruction: &Instruction, edge: Edge) -> Before {
        let (Goal::Holds(register, _) | Goal::Below { register, .. } | Goal::UpperHalfZero(register)) = goal;
        let writes = self.writes(instruction, register);
        let (result, source) = (instruction.op0_register(), instruction.op1_register());
        let is_result = low_part(result) == Some(register);
        let met_if = |condition: bool| if condition { Before::Met } else { Before::Fails };
        match goal {
            Goal::Holds(..) if edge == Edge::Throws && !KEPT_BY_UNWINDER.contains(&register) => Before::Fails,
            _ if edge == Edge::Throws && (writes || !matches!(goal, Goal::Holds(..))) => Before::Fails,
            Goal::Below { bytes, limit, slack, .. } => {
                below(instruction, edge, writes, (register, bytes, limit, slack))
            }
            Goal::UpperHalfZero(_) if instruction.is_call_near_indirect() => Before::Fails,
            _ if !writes => Before::Needs(goal),
            _ if !is_result => Before::Fails,
            Goal::Holds(_, value) => match instruction.code() {
                Code::Lea_r64_m => {
                    met_if(instruction.memory_base() == Register::RIP && instruction.memory_displacement64() == value)
                }
                Code::Mov_r32_imm32 | Code::Mov_rm64_imm32 | Code::Mov_r64_imm64 => {
                    met_if(self.pair.old.is_fixed() && instruction.immediate(1) == value)
                }
                Code::Mov_r64_rm64 | Code::Mov_rm64_r64 if source.is_gpr64() => {
                    Before::Needs(Goal::Holds(source, value))
                }
                _ => Before::Fails,
            },
            // These three may leave their destination as it was.
            Goal::UpperHalfZero(_) => met_if(
                result.is_gpr32()
                    && !matches!(instruction.mnemonic(), Mnemonic::Bsf | Mnemonic::Bsr | Mnemonic::Cmpxchg),
            ),
        }
    }
}

fn below(instruction: &Instruction, edge: Edge, writes: bool, goal: (Register, usize, u64, Option<u64>)) -> Before {
    let (register, bytes, limit, mut slack) = goal;
    let (result, source) = (instruction.op0_register(), instruction.op1_register());
    let is_operand = low_part(result) == Some(register);
    let immediate =
        instruction.try_immediate(1).ok().map(|number| number & u64::MAX >> (64 - 8 * result.size().clamp(1, 8)));
    if instruction.is_jcc_short_or_near() {
        let mut holding = *instruction;
        if edge == Edge::RunsOn {
            holding.negate_condition_code();
        }
        slack = match holding.condition_code() {
            ConditionCode::b => Some(0),
            ConditionCode::be => slack.or(Some(1)),
            _ => slack,
        };
    } else if instruction.rflags_modified() != 0
        && let Some(slack) = slack.take()
        && instruction.mnemonic() == Mnemonic::Cmp
        && is_operand
        && immediate.is_some_and(|number| number.saturating_add(slack) <= limit)
    {
        match (result.size(), bytes) {
            (compared, _) if compared >= bytes => return Before::Met,
            (4, 8) => return Before::Needs(Goal::UpperHalfZero(register)),
            _ => {}
        }
    }
    let needs = |register, bytes| Before::Needs(Goal::Below { register, bytes, limit, slack });
    if !writes {
        return needs(register, bytes);
    }
    // A result of four bytes clears the rest of its register.
    if !is_operand || result.size() < bytes.min(4) {
        return Before::Fails;
    }
    let source_bytes = if source.is_gpr() { source.size() } else { instruction.memory_size().size() };
    let bytes = bytes.min(result.size());
    match (instruction.mnemonic(), low_part(source)) {
        (Mnemonic::And, _) if immediate.is_some_and(|mask| mask < limit) => Before::Met,
        (Mnemonic::And, _) => needs(register, bytes),
        (Mnemonic::Movzx, _) if 1 << (8 * bytes.min(source_bytes)) <= limit => Before::Met,
        (Mnemonic::Movzx | Mnemonic::Mov, Some(source)) => needs(source, bytes.min(source_bytes)),
        _ => Before::Fails,
    }
}

/// Returns the first dispatch with a premise that cannot be proven.
pub fn find_unproven<'d>(
    pair: &Pair,
    states: &mut Cursor,
    entrances: &[(u64, u64)],
    dispatches: &'d [Dispatch],
) -> Option<&'d Dispatch> {
    let graph = Graph::of(pair, states, entrances, dispatches);
    let (mut prover, mut sought) = (Prover { pair, factory: InstructionInfoFactory::new() }, FxHashSet::default());
    dispatches.iter().find(|dispatch| {
        let (load, claim) = (&dispatch.load, dispatch.claim);
        let bound = Goal::Below { register: load.memory_index(), bytes: 8, limit: claim.entries, slack: None };
        let mut pending = vec![(load.ip(), bound)];
        pending.extend(
            load.memory_base().is_gpr().then(|| (load.ip(), Goal::Holds(load.memory_base(), claim.base_value))),
        );
        pending.extend(dispatch.anchor.map(|(at, register)| (at, Goal::Holds(register, claim.anchor))));
        while let Some((at, goal)) = pending.pop() {
            let mut predecessors = graph.predecessors(pair, at).peekable();
            if pair.manifest.originals.contains_key(&at) || predecessors.peek().is_none() {
                return true;
            }
            for (from, edge) in predecessors {
                let before = if edge == Edge::Entry {
                    Before::Needs(goal)
                } else {
                    prover.before(goal, &pair.new.decode(from), edge)
                };
                match before {
                    Before::Met => {}
                    Before::Needs(goal) => pending.extend(sought.insert((from, goal)).then_some((from, goal))),
                    Before::Fails => return true,
                }
            }
        }
        false
    })
}
