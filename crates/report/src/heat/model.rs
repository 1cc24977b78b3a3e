//! What is measured of an input and its output. All forms of the report are made from this.

use super::tally::Tally;
use hotcold_counts::Summary;
use hotcold_ids::{Address, Input, InputAddr, Output, OutputAddr};
use std::collections::BTreeMap;
use std::ops::Range;

pub struct Heat {
    /// Of the output as it is. Its sizes and calls are not filled in.
    pub summary: Summary,
    pub old_code: Range<InputAddr>,
    pub new_code: Range<OutputAddr>,
    /// The code that has no known function, by address.
    pub unknown_code: Vec<Range<InputAddr>>,
    /// Code that could not be counted is in neither of these.
    pub before: Execution<Input>,
    /// The counts are carried over, which is a guess where one block has several copies.
    pub after: Execution<Output>,
    /// All of the input's, by address.
    pub functions: Vec<FunctionHeat>,
}

pub struct FunctionHeat {
    pub symbol: String,
    pub address: InputAddr,
    /// Its own code, and the parts that the compiler split off it.
    pub parts: Vec<Range<InputAddr>>,
    pub entries: u64,
    pub instructions: u128,
    /// None if the function was left alone.
    pub fragments: Vec<FragmentHeat>,
    /// The callers that hold a part of it, each with the calls that this saves.
    pub inlined_into: BTreeMap<InputAddr, u64>,
}

pub struct FragmentHeat {
    pub area: &'static str,
    pub range: Range<OutputAddr>,
    pub instructions: u128,
}

/// What ran in one file: the input or the output, as `S` says.
#[derive(Default)]
pub struct Execution<S> {
    /// In no order, and they may overlap.
    pub stretches: Vec<Stretch<S>>,
    pub tally: Tally,
}

/// Instructions that each ran `count` times.
pub struct Stretch<S> {
    pub range: Range<Address<S>>,
    pub count: u64,
    /// The old entry of their function. There is none in the procedure linkage table.
    pub function: Option<InputAddr>,
}
