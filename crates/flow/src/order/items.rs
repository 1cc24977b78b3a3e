//! What is put in order, and the transfers of control that decide the order.

use crate::Node;

/// A block or a function to place.
#[derive(Clone, Copy, Debug)]
pub struct Item {
    pub size: u32,
    /// How much of the execution lies in it, in any unit.
    pub weight: u64,
}

/// Control passing from one item to the start of another.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub from: Node,
    pub to: Node,
    pub count: u64,
    /// Where in `from` it leaves.
    pub offset: u32,
    pub kind: LinkKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkKind {
    /// One side of a conditional branch: not taken if its target comes next.
    Branch,
    /// A jump that disappears if its target comes next.
    Jump,
    /// A call or an indirect jump, which is taken wherever its target lies.
    Taken,
}
