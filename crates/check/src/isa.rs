//! What the checker asks of an instruction set: to decode, and to say what each instruction does.

use crate::abi::Abi;
use std::ops::Range;

/// A set of condition flags, in the low 16 bits, and of general registers, in the others.
pub type Locations = u64;
pub const REGISTERS: Locations = !0xffff;

/// A whole general register, by the architecture's own number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Register(pub u8);

impl Register {
    pub const fn location(self) -> Locations {
        1 << (16 + self.0)
    }
}

/// What an instruction does to the general registers.
#[derive(Clone, Copy, Default)]
pub struct Access {
    pub reads: Locations,
    pub may_write: Locations,
    /// Those that it always writes, in all their bits.
    pub replaces: Locations,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Next,
    Jump,
    IndirectJump,
    /// A conditional branch.
    Branch,
    Return,
    /// A direct call, or a call of the kernel.
    Call,
    IndirectCall,
    /// It raises a signal, or is no valid instruction.
    Trap,
    /// It begins a hardware transaction, which goes to its target if it aborts.
    Transaction,
}

/// A decoded instruction. Two are equal if they do the same, wherever they lie and however they are encoded.
pub trait Operation: Copy + Default + PartialEq {
    fn address(&self) -> u64;
    fn size(&self) -> usize;
    fn next_address(&self) -> u64;
    fn is_valid(&self) -> bool;
    fn flow(&self) -> Flow;

    /// Whether it names the place where it jumps, branches or calls.
    fn has_target(&self) -> bool;
    /// That place, or zero.
    fn target_address(&self) -> u64;
    /// Whether it does nothing. The marker for indirect branches counts.
    fn is_padding(&self) -> bool;
    fn is_marker(&self) -> bool;
    fn is_direct_jump(&self) -> bool;
    /// Whether it has the form of a forwarding jump.
    fn is_forward(&self) -> bool;
    fn is_direct_call(&self) -> bool;
    fn is_indirect_jump(&self) -> bool;
    fn is_indirect_call(&self) -> bool;
    /// A return that does nothing else.
    fn is_plain_return(&self) -> bool;
    /// Whether control may never reach the next instruction, though this is no jump or return.
    fn may_stop(&self) -> bool;
    /// Whether the next instruction may run with the flags that this one leaves. After a call it does not.
    fn hands_flags_on(&self) -> bool;

    /// Whether a memory operand is given by its distance, so that a copy needs other bytes.
    fn is_pc_relative(&self) -> bool;
    /// The fixed address of its memory operand, such as a slot of the GOT.
    fn slot(&self) -> Option<u64>;
    /// Whether its memory operand has an index register, as a load from a jump table has.
    fn is_indexed(&self) -> bool;
    /// Whether this indirect jump or call reads its target through a pointer, which may be bad.
    fn may_fault_on_target(&self) -> bool;
    fn names_stack_pointer(&self) -> bool;
    /// Whether it depends on the frame that a call makes, so that it cannot be inlined as it is.
    fn needs_own_frame(&self) -> bool;

    fn flags_read(&self) -> Locations;
    /// The flags that it always writes.
    fn flags_replaced(&self) -> Locations;
    /// Whether it reads the flags only to save them along with the processor's other state.
    fn saves_flags(&self) -> bool;

    /// Whether `copy` is the same instruction, but for a direct target and the condition of a branch.
    fn is_twin(&self, copy: &Self) -> bool;
    /// For twin branches, whether `copy` has the opposite condition. `None` if it has neither that nor the same.
    fn is_inverted_by(&self, copy: &Self) -> Option<bool>;
    /// Whether two indirect jumps or calls go to one place, and agree on whether it needs a marker.
    fn has_same_operand(&self, copy: &Self) -> bool;
    /// If a linker could point this call, jump or branch anywhere: the bytes that then change.
    fn target_field(&self) -> Option<Range<u64>>;
    /// If it only loads an address that it gives by its distance: that address, and the bytes that give it.
    fn address_field(&self) -> Option<(u64, Range<u64>)>;
}

/// Bytes that would be a direct call, jump or branch if an instruction began there.
pub struct PossibleBranch {
    pub at: u64,
    pub target: u64,
    /// Set for a call.
    pub return_address: Option<u64>,
}

pub trait Isa: Copy + Default + 'static {
    type Operation: Operation;
    type Decoder<'a>;
    /// Memory that [`Self::access`] uses again and again.
    type Scratch: Default;

    const ABI: &'static Abi;
    /// All condition flags.
    const FLAGS: Locations;
    /// The registers in which a function returns its result.
    const RESULTS: Locations;
    /// The registers that an unwinder restores before it enters a landing pad.
    const CALLEE_SAVED: Locations;
    /// Every instruction begins at a multiple of this.
    const ALIGNMENT: u64;
    const LONGEST_INSTRUCTION: u64;

    fn decoder(bytes: &[u8]) -> Self::Decoder<'_>;
    /// Decodes at `offset` in the decoder's bytes, which is loaded at `address`.
    fn decode(decoder: &mut Self::Decoder<'_>, offset: usize, address: u64, into: &mut Self::Operation);
    fn invalid(address: u64) -> Self::Operation;
    fn access(operation: &Self::Operation, scratch: &mut Self::Scratch) -> Access;

    /// The branches of long reach that begin within `part` of a segment, which is given by its address and bytes.
    fn long_branches(segment: (u64, &[u8]), part: Range<usize>) -> impl Iterator<Item = PossibleBranch>;
    /// The addresses of all other possible branches to any of a few `targets`, and perhaps some more.
    fn short_branches(segment: (u64, &[u8]), targets: Range<u64>) -> Vec<u64>;
}
