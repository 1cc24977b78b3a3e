//! How likely a clock's interrupt is to fall in a block.
//!
//! The processor takes the interrupt behind the instruction that it waits for, which is mostly a load.

use super::decode::{Decoder, Instruction};
use iced_x86::{Mnemonic, OpKind, Register};

/// In units of an average instruction.
const AT_START: f64 = 0.8;
const AFTER_LOAD: f64 = 3.0;
const AFTER_STACK: f64 = 1.4;
const AFTER_STORE: f64 = 0.8;
const AFTER_OTHER: f64 = 0.5;

pub fn sampling_weight(bytes: &[u8]) -> f64 {
    let instructions = Decoder::new(bytes, 0);
    let followed = instructions.filter(|instruction| (instruction.next_ip() as usize) < bytes.len());
    AT_START + followed.map(|instruction| after(&instruction)).sum::<f64>()
}

fn after(instruction: &Instruction) -> f64 {
    let in_memory = instruction.op_kinds().position(|kind| kind == OpKind::Memory);
    match (instruction.mnemonic(), in_memory) {
        (Mnemonic::Call | Mnemonic::Push, _) => AFTER_STACK,
        (Mnemonic::Lea | Mnemonic::Nop, _) | (_, None) => AFTER_OTHER,
        (_, Some(0)) if instruction.rflags_modified() == 0 => AFTER_STORE,
        _ if instruction.memory_base() == Register::RSP => AFTER_STACK,
        _ => AFTER_LOAD,
    }
}
