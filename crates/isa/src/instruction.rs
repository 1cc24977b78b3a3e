//! A decoded instruction of any architecture.

use crate::model::fixup::Field;
use crate::model::idioms::StackGuess;
use crate::model::operands::{Assignment, Computation, Condition, Effect, Flow, Memory, Operand};
use crate::model::registers::Flags;
use crate::x86_64;
use hotcold_ids::{Address, Input, Space};
use std::marker::PhantomData;
use std::ops::Range;

#[derive(Clone, Copy)]
enum Decoded {
    X86_64(x86_64::Instruction),
}

/// An instruction of the input, or with `S`, of another file. Each answer is worked out when it is asked for.
#[derive(Clone, Copy)]
pub struct Instruction<S = Input>(Decoded, PhantomData<S>);

/// Defines methods that each architecture's own instruction answers.
macro_rules! questions {
    ($($(#[$documentation:meta])* fn $name:ident($($argument:ident: $kind:ty),*) -> $answer:ty;)*) => {$(
        $(#[$documentation])*
        #[inline]
        pub fn $name(&self, $($argument: $kind),*) -> $answer {
            match &self.0 {
                Decoded::X86_64(instruction) => instruction.$name($($argument),*),
            }
        }
    )*};
}

impl<S: Space> Instruction<S> {
    pub fn range(&self) -> Range<Address<S>> {
        self.address()..self.end()
    }

    questions! {
        fn address() -> Address<S>;
        fn end() -> Address<S>;
        /// In the syntax of the GNU assembler.
        fn text() -> String;

        fn flow() -> Flow;
        /// Where a direct call, jump or branch leads. That may be beyond the limit of addresses.
        fn target() -> Address<S>;
        /// When a branch is taken. `None` for those that have neither an inverse nor a long form.
        fn condition() -> Option<Condition>;
        /// Where an indirect call or jump finds its target, if new code can read it from there too.
        fn target_operand() -> Option<Operand>;
        /// Whether an indirect branch may land where there is no landing marker.
        fn has_no_track() -> bool;
        /// Whether it returns and does nothing else.
        fn is_plain_return() -> bool;
        fn is_padding() -> bool;
        /// Whether it is there to raise a signal.
        fn is_trap() -> bool;
        /// See [`crate::Abi::landing_marker`].
        fn is_landing_marker() -> bool;

        fn flags_read() -> Flags;
        /// The flags that it certainly changes.
        fn flags_killed() -> Flags;
        /// Whether it may change any flag.
        fn changes_flags() -> bool;
        /// Whether it reads the flags only to store them.
        fn saves_flags() -> bool;

        /// The address of its memory operand, if it holds that as a distance from itself.
        fn relative_address() -> Option<u64>;
        /// The number in its memory operand, or the address that this stands for. It is zero if there is none.
        fn displacement() -> u64;
        fn memory() -> Option<Memory>;
        /// The number that is its second operand.
        fn immediate() -> Option<u64>;
        /// A number in it that is wide enough for an address, and the offset at which it stands.
        fn wide_immediate() -> Option<(u64, u32)>;
        /// Whether it only computes the address of its memory operand.
        fn takes_address() -> bool;
        /// Whether it loads a whole word from memory, or compares one with a register.
        fn reads_word() -> bool;
        fn assignment() -> Option<Assignment>;
        fn computation() -> Computation;

        /// Whether it does anything with the stack or its pointer.
        fn uses_stack() -> bool;
        /// Where it accesses the frame: the DWARF number of the stack or frame pointer, and the distance from that.
        fn frame_access() -> Option<(u8, i32)>;
        /// Whether it seems to read or change its function's return address. It brings `stack` up to date.
        fn seems_to_touch_return_address(stack: &mut StackGuess) -> bool;
    }
}

impl<S> AsRef<x86_64::Instruction> for Instruction<S> {
    fn as_ref(&self) -> &x86_64::Instruction {
        let Decoded::X86_64(instruction) = &self.0;
        instruction
    }
}

/// Works out what instructions do to the general registers. That takes longer than decoding, and needs some room.
pub enum Effects {
    X86_64(x86_64::Effects),
}

impl Effects {
    pub fn of(&mut self, instruction: &Instruction) -> Effect {
        match self {
            Self::X86_64(effects) => effects.of(instruction.as_ref()),
        }
    }

    pub fn of_all(&mut self, code: &[Instruction]) -> Vec<Effect> {
        code.iter().map(|instruction| self.of(instruction)).collect()
    }
}

enum Decoding<'c> {
    X86_64(x86_64::Decoder<'c>),
}

/// The instructions in some bytes. Bytes that are none come as [`Flow::Invalid`].
pub struct Decoder<'c, S = Input>(Decoding<'c>, PhantomData<S>);

impl<'c, S: Space> Decoder<'c, S> {
    pub(crate) fn x86_64(bytes: &'c [u8], address: Address<S>) -> Self {
        Self(Decoding::X86_64(x86_64::Decoder::new(bytes, address.get())), PhantomData)
    }

    /// The field in which the instruction that came last holds its [`Instruction::relative_address`] or its
    /// [`Instruction::target`].
    pub fn address_field(&self, last: &Instruction<S>) -> Field {
        match &self.0 {
            Decoding::X86_64(decoder) => decoder.address_field(last.as_ref()),
        }
    }
}

impl<S: Space> Iterator for Decoder<'_, S> {
    type Item = Instruction<S>;

    #[inline]
    fn next(&mut self) -> Option<Instruction<S>> {
        match &mut self.0 {
            Decoding::X86_64(decoder) => Some(Instruction(Decoded::X86_64(decoder.next()?), PhantomData)),
        }
    }
}
