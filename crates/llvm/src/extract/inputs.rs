//! The values that come into a region.

use fixedbitset::FixedBitSet;
use hotcold_ir::{Block, Builder, Function, Instruction, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::shape::Shape;
use super::slots::{Needs, Slot, index_type, only};
use crate::shim;
use crate::size;

/// The value that has to be passed for the region to have `value`.
pub fn origin(mut value: Value) -> Value {
    while let Some(offset) = value.as_instruction().filter(|source| source.is_constant_offset()) {
        value = offset.operand(0);
    }
    value
}

/// Computes constant offsets from outside pointers again inside the region. That takes fewer
/// arguments, and the parent need not hold in registers what it could fold into its addressing.
pub fn recompute_addresses(shape: &Shape) {
    let mut copies: FxHashMap<(Value, Block), Value> = FxHashMap::default();
    let mut waiting: Vec<Instruction> = shape.instructions().collect();
    while let Some(user) = waiting.pop() {
        user.map_operands(|index, operand| {
            let offset =
                operand.as_instruction().filter(|source| source.is_constant_offset() && shape.imports(operand))?;
            let block = user.as_phi().map_or(user.block(), |phi| phi.incoming_block(index));
            let top = block.body().find(|&at| Some(at) != block.landing_pad()).filter(|_| shape.contains(block))?;
            // A copy of a copy's base must come before it, so it cannot be one made earlier.
            let reusable = !user.is_constant_offset();
            if let Some(&copy) = copies.get(&(operand, block)).filter(|_| reusable) {
                return Some(copy);
            }
            let copy = Builder::before(top).copy(offset);
            copies.insert((operand, block), copy.value());
            waiting.push(copy);
            Some(copy.value())
        });
    }
}

pub struct Inputs {
    pub arguments: Vec<Value>,
    /// For each value that comes in, the position of its parameter.
    positions: FxHashMap<Value, usize>,
}

impl Inputs {
    /// Builds the phis that gather the arguments in `call_block`, where the stubs will lead.
    pub fn new(
        shape: &Shape,
        stubs: &[Block],
        call_block: Block,
        own_slots: &[Instruction],
        keeps_positions: bool,
    ) -> Self {
        let reaching = shape.entries_reaching();
        let mut always = FixedBitSet::with_capacity(stubs.len());
        always.insert_range(..);
        let own_slots: FxHashSet<Value> = own_slots.iter().map(|slot| slot.value()).collect();
        let entry_numbers: FxHashMap<Block, usize> = stubs.iter().copied().zip(0..).collect();
        let is_everywhere = |value: Value| {
            value.as_instruction().is_some_and(|source| source.is_stack_slot() || source.block() == call_block)
        };
        let mut needs = Needs::default();
        for user in shape.instructions() {
            for (index, value) in user.operands().enumerate() {
                if !shape.imports(value) || own_slots.contains(&value) {
                    continue;
                }
                let block = user.as_phi().map_or(user.block(), |phi| phi.incoming_block(index));
                match entry_numbers.get(&block) {
                    _ if is_everywhere(value) => needs.add(value, &always),
                    Some(&entry) => needs.add(value, &only(entry, stubs.len())),
                    None => needs.add(value, &reaching[shape.node(block) as usize]),
                }
            }
        }

        let gather = |ty, value_on: &dyn Fn(usize) -> Option<Value>| {
            let on_edge = |(entry, &stub): (usize, &Block)| {
                (value_on(entry).unwrap_or_else(|| Builder::before(stub.terminator()).arbitrary(ty)), stub)
            };
            Builder::at_start(call_block).phi(ty, &stubs.iter().enumerate().map(on_edge).collect::<Vec<_>>()).value()
        };
        let mut inputs = Self { arguments: Vec::new(), positions: FxHashMap::default() };
        if let Some(ty) = index_type(call_block.function(), stubs.len()) {
            inputs.arguments.push(gather(ty, &|entry| Some(ty.constant(entry as u64))));
        }
        let mut slots = needs.into_slots();
        // The parent's own parameters go first and in order, so that they tend to stay in place.
        let parameters: Vec<Value> = call_block.function().parameters().collect();
        let place = |slot: &Slot| parameters.iter().position(|&parameter| slot.only_value() == Some(parameter));
        slots.sort_by_cached_key(|slot| place(slot).unwrap_or(usize::MAX));
        let spanned = slots.iter().filter_map(place).max().map_or(0, |last| last + 1);
        let others = slots.iter().filter(|slot| place(slot).is_none()).count();
        let fills_gaps = keeps_positions && spanned + others <= size::ARGUMENT_REGISTERS;
        for slot in slots {
            if let Some(place) = place(&slot).filter(|_| fills_gaps) {
                let skipped = parameters[..place].iter().skip(inputs.arguments.len());
                inputs.arguments.extend(skipped.map(|parameter| parameter.ty().poison()));
            }
            let position = inputs.arguments.len();
            inputs.positions.extend(slot.values.iter().map(|&(value, _)| (value, position)));
            inputs.arguments.push(slot.only_value().unwrap_or_else(|| gather(slot.ty, &|entry| slot.value_on(entry))));
        }
        inputs
    }

    /// Makes the moved code use the parameters.
    pub fn bind(&self, part: Function) {
        let builder = Builder::before(part.entry().terminator());
        let restore = |(parameter, argument): (Value, &Value)| match parameter.ty() == argument.ty() {
            true => parameter,
            // An exception that came without its selector.
            false => builder.insert(argument.ty().poison(), 0, parameter),
        };
        let parameters: Vec<Value> = part.parameters().zip(&self.arguments).map(restore).collect();
        for user in part.instructions() {
            user.map_operands(|_, operand| Some(parameters[*self.positions.get(&operand)?]));
        }
        // A shared parameter holds something else on other entries.
        shim::rebind_debug_values(part, |value| {
            let &position = self.positions.get(&value)?;
            (self.arguments[position] == value).then(|| parameters[position])
        });
    }
}
