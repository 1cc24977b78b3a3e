//! The terms in which every architecture is described.

pub mod abi;
pub mod fixup;
pub mod idioms;
pub mod operands;
pub mod operation;
pub mod registers;
pub mod routines;
pub mod tables;
