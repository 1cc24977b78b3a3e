//! A set is the folder that `optimize -o DIR` writes: optimized files, their profiles, and a list that
//! says which original each stands in for.

pub mod list;
pub mod member;
pub mod set;
