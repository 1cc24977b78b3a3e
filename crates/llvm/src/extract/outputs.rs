//! The values that leave a region, and the choice of its exit.

use fixedbitset::FixedBitSet;
use hotcold_flow::dominators::Dominators;
use hotcold_ir::{Block, Builder, Call, Instruction, Opcode, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::shape::Shape;
use super::slots::{Needs, Slot, index_type, only};
use crate::shim;

pub struct Outputs {
    /// Each exit stub, with the block outside that it leads to.
    exits: Vec<(Block, Block)>,
    index: Option<Type>,
    slots: Vec<Slot>,
    /// The slots and then the index: nothing, the one field, or a structure.
    pub result_type: Type,
}

impl Outputs {
    pub fn new(shape: &Shape) -> Self {
        let exits: Vec<(Block, Block)> = shape.exits().collect();
        let numbers: FxHashMap<Block, usize> = exits.iter().map(|&(stub, _)| stub).zip(0..).collect();
        let dominators = Dominators::new(&shape.graph);
        let mut needs = Needs::default();
        for output in shape.instructions().filter(|&output| shape.exports(output)) {
            let mut used_past_exits = false;
            for user in outside_users(shape, output) {
                let Some(phi) = user.as_phi() else {
                    used_past_exits = true;
                    continue;
                };
                for (_, source) in phi.incoming().filter(|&(value, _)| value == output.value()) {
                    match numbers.get(&source) {
                        Some(&exit) => needs.add(output.value(), &only(exit, exits.len())),
                        None => used_past_exits = true,
                    }
                }
            }
            if used_past_exits {
                let mut ways = FixedBitSet::with_capacity(exits.len());
                ways.extend((0..exits.len()).filter(|&exit| is_available(shape, &dominators, output, exits[exit].0)));
                needs.add(output.value(), &ways);
            }
        }

        let function = shape.blocks[0].function();
        let (slots, index) = (needs.into_slots(), index_type(function, exits.len()));
        let fields: Vec<Type> = slots.iter().map(|slot| slot.ty).chain(index).collect();
        let result_type = match fields[..] {
            [] => function.context().void(),
            [field] => field,
            _ => function.context().structure(&fields),
        };
        Self { exits, index, slots, result_type }
    }

    /// Makes the exit stubs return, and the parent go on from the call.
    pub fn connect(&self, shape: &Shape, call: Call, stand_ins: &mut FxHashMap<Value, Value>) {
        if self.exits.is_empty() {
            return;
        }
        let call_block = call.block();
        let fields = self.slots.len() + usize::from(self.index.is_some());
        let builder = Builder::before(call_block.terminator());
        let field = |position| {
            if fields == 1 { call.value() } else { builder.extract(call.value(), position) }
        };
        for (position, slot) in self.slots.iter().enumerate() {
            let received = field(position);
            for &(value, _) in &slot.values {
                let output = value.as_instruction().expect("outputs are instructions");
                for user in outside_users(shape, output) {
                    user.map_operands(|_, operand| (operand == value).then_some(received));
                }
            }
            stand_ins.extend(slot.only_value().map(|value| (value, received)));
        }
        let index = self.index.map(|_| field(self.slots.len()));
        let targets: Vec<Block> = self.exits.iter().map(|&(_, target)| target).collect();
        Builder::replace_terminator(call_block, |builder| builder.dispatch(index, &targets));

        for (exit, &(stub, target)) in self.exits.iter().enumerate() {
            shim::rename_incoming(target, stub, call_block);
            let number = self.index.map(|ty| ty.constant(exit as u64));
            let values = self.slots.iter().map(|slot| slot.value_on(exit).unwrap_or(slot.ty.poison()));
            let values: Vec<Value> = values.chain(number).collect();
            Builder::replace_terminator(stub, |builder| {
                let insert = |sum, (position, &value)| builder.insert(sum, position, value);
                builder.ret(match values[..] {
                    [] => None,
                    [value] => Some(value),
                    _ => Some(values.iter().enumerate().fold(self.result_type.poison(), insert)),
                })
            });
        }
    }
}

fn outside_users(shape: &Shape, output: Instruction) -> Vec<Instruction> {
    let mut seen = FxHashSet::default();
    output.using_instructions().filter(|&user| !shape.contains(user.block()) && seen.insert(user)).collect()
}

/// Whether every path to the end of `block` computes `value`.
fn is_available(shape: &Shape, dominators: &Dominators, value: Instruction, block: Block) -> bool {
    let (source, node) = (shape.node(value.block()), shape.node(block));
    if !value.is(Opcode::LLVMInvoke) {
        return dominators.dominates(source, node);
    }
    // The result exists only past the normal edge.
    let normal = shape.graph.successors(source)[0];
    let mut others = shape.graph.predecessors(normal).iter().filter(|&&before| before != source);
    dominators.dominates(normal, node) && others.all(|&before| dominators.dominates(normal, before))
}
