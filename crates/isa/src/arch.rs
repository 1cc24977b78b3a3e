//! The architecture of a file, and all that can be asked of it beyond single instructions.

use crate::instruction::{Decoder, Effects, Instruction};
use crate::model::abi::{Abi, DynamicRelocation, StaticRelocation};
use crate::model::fixup::{Code, Field};
use crate::model::idioms::{FreeRegister, Peculiarity, SetjmpSigns, Signature};
use crate::model::operands::{Condition, Operand};
use crate::model::operation::Operation;
use crate::model::registers::{Register, SampledRegisters};
use crate::model::routines::{Routine, Routines};
use crate::model::tables::{Bound, Change, StraightCode, TableForm, TableJump, TargetSource};
use crate::x86_64;
use hotcold_ids::{Address, InputAddr, Space};
use object::elf::{self, Machine, RelocationType};

/// It is chosen once, from the file's header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    X86_64,
}

/// Defines methods that the function of the same name in each architecture's folder answers.
macro_rules! questions {
    ($(
        $(#[$documentation:meta])*
        fn $name:ident $([$($generics:tt)*])? ($($argument:ident: $kind:ty),* $(,)?) $(-> $answer:ty)?;
    )*) => {$(
        $(#[$documentation])*
        #[inline]
        pub fn $name $(<$($generics)*>)? (self, $($argument: $kind),*) $(-> $answer)? {
            match self {
                Self::X86_64 => x86_64::$name($($argument),*),
            }
        }
    )*};
}

impl Arch {
    /// For the `e_machine` of a 64-bit, little-endian ELF file.
    pub fn of(machine: Machine) -> Option<Self> {
        (machine == elf::EM_X86_64).then_some(Self::X86_64)
    }

    pub fn decode<S: Space>(self, bytes: &[u8], address: Address<S>) -> Decoder<'_, S> {
        match self {
            Self::X86_64 => Decoder::x86_64(bytes, address),
        }
    }

    pub fn effects(self) -> Effects {
        match self {
            Self::X86_64 => Effects::X86_64(x86_64::Effects::new()),
        }
    }

    /// The length of the first instruction in `bytes`; at least one.
    pub fn instruction_bytes(self, bytes: &[u8]) -> u32 {
        self.decode(bytes, InputAddr::ZERO).next().map_or(1, |first| first.end().get().max(1))
    }

    // The ABI.
    questions! {
        fn abi() -> &'static Abi;
        /// `None` for the kinds that have nothing to do with addresses in the file.
        fn dynamic_relocation(kind: RelocationType) -> Option<DynamicRelocation>;
        fn static_relocation(kind: RelocationType) -> Option<StaticRelocation>;
        fn register_name(register: Register) -> String;
    }

    // The idioms of compilers, linkers and run times.
    questions! {
        /// What is peculiar about the last instruction of `code`.
        fn peculiarity(code: &[Instruction]) -> Option<Peculiarity>;
        /// Whether a branch only skips a prefix of the `next` instruction, so that the two must be copied as one.
        fn skips_prefix(branch: &Instruction, next: &Instruction) -> bool;
        fn setjmp_signs(function: &[Instruction]) -> SetjmpSigns;
        /// Whether a function begins as V8's stubs do that enter JavaScript.
        fn enters_v8(function: &[u8]) -> bool;
        /// The slot of the stub at `address`, if that does nothing but jump through one.
        fn stub_slot(bytes: &[u8], address: InputAddr) -> Option<InputAddr>;
        /// The target, if `code` ends at `end` with what reads as a direct call.
        fn last_call(code: &[u8], end: InputAddr) -> Option<InputAddr>;
        /// Whether the last bytes of `code` read as any call, so that what follows may be a return address.
        fn may_end_with_call(code: &[u8]) -> bool;
        /// The fields of the instructions in `code` that seem to compute `target` from their own address.
        fn address_loads(code: &[u8], start: InputAddr, target: InputAddr) -> Vec<Field>;
        /// A register that a comparison can use without saving it. `before` ends at a call through `operand`.
        fn free_register(before: &[u8], address: InputAddr, operand: Operand) -> Option<FreeRegister>;
    }

    // Jump tables.
    questions! {
        fn table_jump(code: &StraightCode<Instruction>) -> Option<TableJump>;
        fn target_source(code: &StraightCode<Instruction>) -> TargetSource;
        /// What the code before a table's load says of the index, and if that is proven, from which position on.
        fn table_bound(code: &StraightCode<Instruction>, jump: &TableJump) -> Option<(Bound, Option<usize>)>;
        /// The registers that hold something else after the jump if it reads a copy of its table.
        fn table_changes(code: &StraightCode<Instruction>, jump: &TableJump, form: TableForm) -> Vec<Change>;
    }

    // Writing code.
    questions! {
        /// `pushed` is told the position behind each instruction that moves the stack pointer, and by how many
        /// bytes the stack has grown.
        fn encode[T: Copy + From<InputAddr>](
            operation: &Operation<T>,
            code: &mut Code<T>,
            pushed: impl FnMut(u32, i32),
        );
        /// Writes one of [`Abi::jumps`] or [`Abi::branches`], with its field empty.
        fn encode_jump(condition: Option<Condition>, is_long: bool, bytes: &mut Vec<u8>);
        /// Writes a branch that has no [`Instruction::condition`] so that it reaches any target.
        fn encode_short_branch[T](original: &[u8], taken: T, code: &mut Code<T>);
        /// Writes instructions that do nothing.
        fn encode_padding(length: usize, bytes: &mut Vec<u8>);
        /// The field by which an old direct call or jump can be led anywhere, if it has one.
        fn long_branch_field(instruction: &[u8]) -> Option<Field>;
        fn routines() -> Routines;
        fn routine_offset(routine: Routine) -> u32;
    }

    // What samples and old profiles need.
    questions! {
        /// How likely a clock's interrupt is to fall in a block, in units of an average instruction.
        fn sampling_weight(block: &[u8]) -> f64;
        /// Tells `branch` of each conditional branch that is certain to come after a sample at `at`, and where it goes.
        fn look_ahead['c, S: Space](
            at: Address<S>,
            registers: &SampledRegisters,
            code_at: impl Fn(Address<S>) -> &'c [u8],
            branch: impl FnMut(Address<S>, Address<S>),
        );
        /// `callee` gives a number that stands for the target of a call in every build.
        fn signature(bytes: &[u8], address: InputAddr, callee: impl Fn(InputAddr) -> u64) -> Signature;
    }
}
