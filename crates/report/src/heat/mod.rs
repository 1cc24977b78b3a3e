//! Where a profile's work is done in the input, and where the same work is done in an output.
//!
//! The output is read as it is, with its origins, so the options that made it need not be known.

mod accounting;
mod carry;
mod copies;
mod functions;
mod inlining;
mod measure;
mod model;
mod recorder;
mod steps;
mod tally;

pub use measure::{measure, origins_of};
pub use model::{Execution, FragmentHeat, FunctionHeat, Heat, Stretch};
pub use tally::Tally;
