//! The little that debug information has to know of an architecture.

pub struct Arch {
    /// The size of a forwarding jump: one that is written over old code, and leads to its copy.
    pub jump_bytes: u64,
    pub stack_pointer: gimli::Register,
    /// How far a call moves the stack pointer down. In an inlined callee it has not moved.
    pub pushed_by_call: i64,
}
