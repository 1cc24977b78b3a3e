//! Sharing parameters and result fields among values that never travel at the same time.

use fixedbitset::FixedBitSet;
use hotcold_ir::{Function, Type, Value};
use rustc_hash::FxHashMap;

/// Values, in the order of their first mention, each with the entries or exits that need it.
#[derive(Default)]
pub struct Needs {
    values: Vec<(Value, FixedBitSet)>,
    positions: FxHashMap<Value, usize>,
}

pub struct Slot {
    pub ty: Type,
    /// The sets are disjoint.
    pub values: Vec<(Value, FixedBitSet)>,
    taken: FixedBitSet,
}

impl Needs {
    pub fn add(&mut self, value: Value, ways: &FixedBitSet) {
        let position = *self.positions.entry(value).or_insert(self.values.len());
        match self.values.get_mut(position) {
            Some((_, known)) => known.union_with(ways),
            None => self.values.push((value, ways.clone())),
        }
    }

    pub fn into_slots(self) -> Vec<Slot> {
        let (mut open, mut full): (Vec<Slot>, Vec<Slot>) = (Vec::new(), Vec::new());
        for (value, ways) in self.values {
            match open.iter_mut().find(|slot| slot.ty == value.ty() && slot.taken.is_disjoint(&ways)) {
                Some(slot) => {
                    slot.taken.union_with(&ways);
                    slot.values.push((value, ways));
                }
                None => {
                    let list = if ways.is_full() { &mut full } else { &mut open };
                    list.push(Slot { ty: value.ty(), taken: ways.clone(), values: vec![(value, ways)] });
                }
            }
        }
        full.extend(open);
        full
    }
}

impl Slot {
    /// What the slot carries on one entry or exit.
    pub fn value_on(&self, way: usize) -> Option<Value> {
        self.values.iter().find(|(_, ways)| ways.contains(way)).map(|&(value, _)| value)
    }

    /// The value, if it is the same on every entry or exit.
    pub fn only_value(&self) -> Option<Value> {
        self.values.first().filter(|(_, ways)| ways.is_full()).map(|&(value, _)| value)
    }
}

pub fn only(way: usize, ways: usize) -> FixedBitSet {
    let mut set = FixedBitSet::with_capacity(ways);
    set.insert(way);
    set
}

/// The smallest type that can number so many choices, unless there is no choice.
pub fn index_type(function: Function, choices: usize) -> Option<Type> {
    let bits = match choices {
        0 | 1 => return None,
        2 => 1,
        3..=256 => 8,
        _ => 32,
    };
    Some(function.context().integer(bits))
}
