//! The sixteen general registers, and how the decoder's names for their parts map to them.

use crate::model::registers::Register;
use iced_x86::Register as Part;

pub const RAX: Register = Register(0);
pub const RCX: Register = Register(1);
pub const RDX: Register = Register(2);
pub const RSP: Register = Register(4);
pub const RBP: Register = Register(5);
pub const R11: Register = Register(11);

/// The general register that `part` is a part of, as `al` and `eax` are of `rax`.
pub fn holding(part: Part) -> Option<Register> {
    part.is_gpr().then(|| Register(part.full_register().number() as u8))
}

/// The same, only if `part` is all of it.
pub fn whole(part: Part) -> Option<Register> {
    holding(part).filter(|_| part.is_gpr64())
}

/// Whether `part` is the second byte of a register, and not its low end.
pub fn is_high_byte(part: Part) -> bool {
    matches!(part, Part::AH | Part::BH | Part::CH | Part::DH)
}

pub fn register_name(register: Register) -> String {
    format!("%{:?}", Part::RAX + u32::from(register.0)).to_lowercase()
}
