//! The two proofs that follow the walk of a function. Each is carried to a fixpoint.

pub mod liveness;
pub mod premises;
