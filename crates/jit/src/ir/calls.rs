//! Describes a function to the predictors: its branches, their odds and what it may call.

use hotcold_flow::Node;
use hotcold_flow::frequency::static_weights;
use hotcold_flow::loops::Loops;
use hotcold_flow::predict::{Body, Site};
use hotcold_ir::{Cfg, Function, Instruction, Kind, Opcode, Predicate, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::source::Source;
use crate::program::{Place, Program};

/// How many pointers are followed from a variable to find functions.
const TABLE_DEPTH: u32 = 2;
/// The most constants that are looked at for one reference.
const TABLE_EFFORT: usize = 4096;

pub fn describe(function: Function, source: &Source, program: &Program) -> Body {
    let cfg = Cfg::new(function);
    let mut tables = Tables { source, program, known: FxHashMap::default() };
    let (mut sites, mut cost) = (Vec::new(), 0);
    let mut is_cold = vec![false; cfg.blocks.len()];
    for (number, block) in (0..).zip(&cfg.blocks) {
        let mut mentioned = FxHashSet::default();
        for instruction in block.instructions() {
            cost += 1;
            let call = instruction.as_call();
            let callee = call.map(|call| call.called());
            for operand in instruction.operands().filter(|&operand| may_hold_functions(operand)) {
                let functions = tables.functions_in(operand);
                if Some(operand) == callee && (operand.is_function() || functions.len() == 1) {
                    sites.extend(functions.iter().map(|&to| Site::direct(number, to)));
                } else if !functions.is_empty() && mentioned.insert(operand) {
                    let table_size = Some(functions.len() as u32);
                    sites.extend(functions.iter().map(|&callee| Site { block: number, callee, table_size }));
                }
            }
            is_cold[number as usize] |= match instruction.opcode() {
                Opcode::LLVMUnreachable | Opcode::LLVMLandingPad => true,
                _ => call.is_some_and(|call| call.has("cold")),
            };
        }
    }
    Body::new(cfg.graph.clone(), |_, loops| weigh(&cfg, loops, is_cold), sites, cost)
}

fn weigh(cfg: &Cfg, loops: &Loops, mut is_cold: Vec<bool>) -> Vec<u64> {
    let graph = &cfg.graph;
    for block in graph.nodes().rev() {
        let next = graph.successors(block);
        is_cold[block as usize] |= !next.is_empty() && next.iter().all(|&to| is_cold[to as usize]);
    }
    let mut weights = static_weights(graph, loops, |block| is_cold[block as usize]);
    for block in graph.nodes() {
        let guessed = &mut weights[graph.edges_from(block)];
        if let Some(stated) = cfg.stated_weights(block) {
            guessed.copy_from_slice(&stated);
        } else if let [then, otherwise] = guessed
            && then == otherwise
            && let Some(test) = cfg.block(block).terminator().condition().and_then(Value::as_instruction)
        {
            let percent = percent_true(test);
            (*then, *otherwise) = (*then * percent, *otherwise * (100 - percent));
        }
    }
    weights
}

/// How often a condition of this shape tends to hold.
fn percent_true(condition: Instruction) -> u64 {
    let Some(predicate) = condition.predicate() else { return 50 };
    let (left, right) = (condition.operand(0), condition.operand(1));
    let is_pointer = left.ty().is_pointer();
    let equal = match left.as_instruction().map(Instruction::opcode) {
        _ if !right.is_constant() && is_pointer => 30,
        _ if !right.is_constant() => 50,
        _ if !right.is_null() => 15,
        // A pointer in memory is often optional; one that was passed or returned is mostly there.
        Some(Opcode::LLVMLoad) if is_pointer => 50,
        _ if is_pointer => 25,
        // Flags are mostly clear.
        Some(Opcode::LLVMAnd | Opcode::LLVMLoad) => 85,
        _ => 50,
    };
    let is_bound = right.is_constant() && !right.is_null();
    match predicate {
        Predicate::LLVMIntEQ => equal,
        Predicate::LLVMIntNE => 100 - equal,
        // A constant bound is mostly kept.
        Predicate::LLVMIntULT | Predicate::LLVMIntSLT if is_bound => 70,
        Predicate::LLVMIntUGT | Predicate::LLVMIntSGT if is_bound => 30,
        _ => 50,
    }
}

fn may_hold_functions(value: Value) -> bool {
    match value.kind() {
        Kind::LLVMInstructionValueKind | Kind::LLVMConstantIntValueKind => false,
        Kind::LLVMConstantExprValueKind => true,
        _ => value.is_global() || value.is_aggregate(),
    }
}

struct Tables<'a> {
    source: &'a Source,
    program: &'a Program,
    known: FxHashMap<Value, Vec<Node>>,
}

impl Tables<'_> {
    /// The function that a constant is, or those in the variables that it points to.
    fn functions_in(&mut self, constant: Value) -> &[Node] {
        self.known.entry(constant).or_insert_with(|| {
            let (mut functions, mut seen) = (Vec::new(), FxHashSet::default());
            let mut pending = vec![(constant, 0)];
            while let Some((value, depth)) = pending.pop() {
                if !may_hold_functions(value) || seen.len() == TABLE_EFFORT || !seen.insert(value) {
                    continue;
                }
                if value.is_function() {
                    let place = self.source.indices.get(&value).map(|&at| self.program.symbols[at].place);
                    if let Some(Place::Function(id, _)) = place {
                        functions.push(id);
                    }
                } else if !value.is_variable() {
                    pending.extend(value.operands().take(TABLE_EFFORT).map(|part| (part, depth)));
                } else if depth < TABLE_DEPTH {
                    pending.extend(value.initializer().map(|content| (content, depth + 1)));
                }
            }
            functions
        })
    }
}
