//! Everything that knows x86-64 instructions.

pub mod delay;
mod dispatch;
pub mod encode;
mod flags;
pub mod foresee;
mod forward;
pub mod inspect;
mod labels;
pub mod lender;
pub mod lift;
mod listing;
mod liveness;
pub mod pointer_use;
pub mod runtime;
pub mod scan;
pub mod signature;
pub mod steps;
pub mod tally;
mod values;

use crate::Address;
use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Formatter, GasFormatter, Instruction, Mnemonic, OpKind};

/// A general register, by its number in instruction encodings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(u8);

impl Register {
    const RAX: Self = Self(0);
    const RCX: Self = Self(1);
    const RDX: Self = Self(2);
    const RSP: Self = Self(4);
    const RBP: Self = Self(5);
    const R11: Self = Self(11);

    /// The general register that `part` is a part of.
    fn of(part: iced_x86::Register) -> Option<Self> {
        part.is_gpr().then(|| Self(part.full_register().number() as u8))
    }

    fn whole(register: iced_x86::Register) -> Option<Self> {
        Self::of(register).filter(|_| register.is_gpr64())
    }

    fn bit(self) -> u16 {
        1 << self.0
    }

    fn index(self) -> usize {
        self.0.into()
    }
}

/// A set of general registers.
#[derive(Clone, Copy, Default)]
pub struct Registers(u16);

impl Registers {
    pub const ALL: Self = Self(u16::MAX);

    pub fn contains(self, register: Register) -> bool {
        self.0 & register.bit() != 0
    }
}

/// The registers that pass arguments, as [`Register::bit`]s.
const ARGUMENTS: u16 = 0b11_1100_0110;
/// The registers that a call may change.
const CALLER_SAVED: u16 = 0b1111_1100_0111;

/// The condition of a branch, by its number in instruction encodings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Condition(u8);

impl Condition {
    pub const NOT_BELOW: Self = Self(3);
    pub const EQUAL: Self = Self(4);

    pub fn inverse(self) -> Self {
        Self(self.0 ^ 1)
    }

    /// What it has in common with its inverse.
    pub fn test(self) -> u8 {
        self.0 / 2
    }
}

/// Where an indirect call or jump finds its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(Register),
    Memory {
        base: Option<Register>,
        index: Option<(Register, u8)>,
        displacement: i32,
    },
    /// A word addressed from the instruction pointer.
    Slot(Address),
}

impl Operand {
    /// The register or memory in operand `number`, unless it needs a prefix.
    fn of(instruction: &Instruction, number: u32) -> Option<Self> {
        let optional = |register| {
            if register == iced_x86::Register::None { Some(None) } else { Register::whole(register).map(Some) }
        };
        match instruction.op_kind(number) {
            OpKind::Register => Register::whole(instruction.op_register(number)).map(Self::Register),
            OpKind::Memory
                if matches!(instruction.segment_prefix(), iced_x86::Register::FS | iced_x86::Register::GS) =>
            {
                None
            }
            OpKind::Memory if instruction.memory_base() == iced_x86::Register::RIP => {
                instruction.memory_displacement64().try_into().ok().map(Self::Slot)
            }
            OpKind::Memory => Some(Self::Memory {
                base: optional(instruction.memory_base())?,
                index: optional(instruction.memory_index())?
                    .map(|index| (index, instruction.memory_index_scale() as u8)),
                displacement: (instruction.memory_displacement64() as i64).try_into().ok()?,
            }),
            _ => None,
        }
    }

    fn uses(self, register: Register) -> bool {
        match self {
            Self::Register(own) => own == register,
            Self::Memory { base, index, .. } => {
                base == Some(register) || index.is_some_and(|index| index.0 == register)
            }
            Self::Slot(_) => false,
        }
    }

    pub fn uses_stack_pointer(self) -> bool {
        self.uses(Register::RSP)
    }
}

/// How control leaves an instruction.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Next,
    Call,
    IndirectCall,
    Jump,
    Branch,
    IndirectJump,
    Return,
    Trap,
}

fn flow(instruction: &Instruction) -> Flow {
    match instruction.flow_control() {
        FlowControl::Call if instruction.is_call_near() => Flow::Call,
        FlowControl::IndirectCall => Flow::IndirectCall,
        FlowControl::UnconditionalBranch => Flow::Jump,
        FlowControl::ConditionalBranch => Flow::Branch,
        FlowControl::IndirectBranch => Flow::IndirectJump,
        FlowControl::Return => Flow::Return,
        // A signal handler may step over a trap, so what follows it stays behind it.
        FlowControl::Exception if instruction.is_invalid() => Flow::Trap,
        _ => Flow::Next,
    }
}

fn is_padding(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Nop
}

fn is_trap(instruction: &Instruction) -> bool {
    matches!(instruction.code(), Code::Ud2 | Code::Int3 | Code::Hlt)
}

/// The immediate of an instruction, if it is wide enough for an address.
fn wide_immediate(instruction: &Instruction) -> Option<u64> {
    let last = instruction.op_count().checked_sub(1)?;
    matches!(instruction.op_kind(last), OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64)
        .then(|| instruction.immediate(last))
}

fn has_memory_operand(instruction: &Instruction) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
}

fn decoder(bytes: &[u8], address: Address) -> Decoder<'_> {
    Decoder::with_ip(64, bytes, address.into(), DecoderOptions::NONE)
}

/// `endbr64`, which marks where an indirect branch may land.
pub const END_BRANCH: &[u8] = b"\xf3\x0f\x1e\xfa";

/// The length of the first instruction; at least one.
pub fn instruction_bytes(bytes: &[u8]) -> Address {
    decoder(bytes, 0).decode().len().max(1) as Address
}

/// Each instruction's address and text.
pub fn disassemble(bytes: &[u8], address: Address) -> impl Iterator<Item = (Address, String)> {
    let mut formatter = GasFormatter::new();
    formatter.options_mut().set_uppercase_hex(false);
    formatter.options_mut().set_branch_leading_zeros(false);
    decoder(bytes, address).into_iter().map(move |instruction| {
        let mut text = String::new();
        formatter.format(&instruction, &mut text);
        (instruction.ip32(), text)
    })
}

/// Whether the last bytes of `code` read as a call, so that the address after them may be a return address.
pub fn may_end_with_call(code: &[u8]) -> bool {
    // Without prefixes, an indirect call has two to seven bytes.
    let is_indirect = |last: &[u8]| {
        matches!(last, [0xff, operands, ..] if operands & 0x38 == 0x10)
            && instruction_bytes(last) as usize == last.len()
    };
    matches!(code, [.., 0xe8, _, _, _, _])
        || (code.len().saturating_sub(7)..code.len()).any(|at| is_indirect(&code[at..]))
}

/// The displacement of each `lea target(%rip), %reg` in `code`, which lies at `start`.
pub fn address_loads(code: &[u8], start: Address, target: Address) -> impl Iterator<Item = Address> {
    (start + 3..).zip(code.array_windows()).filter_map(
        move |(field, &[rex, opcode, operands, distance @ ..]): (_, &[u8; 7])| {
            let is_load = rex & !4 == 0x48 && opcode == 0x8d && operands & 0xc7 == 5;
            (is_load && (field + 4).wrapping_add_signed(i32::from_le_bytes(distance)) == target).then_some(field)
        },
    )
}
