//! Puts the blocks of a copy in order, divides them into fragments and assembles those; and orders the functions.

mod assemble;
mod fragment;
mod functions;
mod order;
mod relax;
mod split;
mod trampolines;
mod tuning;

pub use assemble::assemble;
pub use fragment::Fragment;
pub use functions::{CallGraphNode, hints, main_fragment, order_functions};
pub use order::{order_blocks, reachable};
pub use relax::Plan;
pub use split::split;
pub use trampolines::add_trampolines;
pub use tuning::{align, duplicate_tails};
