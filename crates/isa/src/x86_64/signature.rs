//! What instructions look like once everything is left out that changes from build to build.

use super::decode::{Decoder, Instruction};
use crate::model::idioms::Signature;
use crate::model::operands::Flow;
use hotcold_ids::InputAddr;
use iced_x86::{Mnemonic, Register};
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;
use xxhash_rust::xxh3::xxh3_64;

/// A number at least this large may be an address, in a fixed-address file.
const LEAST_ADDRESS: u64 = 1 << 20;

fn combine(hash: u64, value: impl std::hash::Hash) -> u64 {
    // The first hash is nearly linear, so sums of it would collide.
    xxh3_64(&FxBuildHasher.hash_one((hash, value)).to_le_bytes())
}

pub fn signature(bytes: &[u8], address: InputAddr, callee: impl Fn(InputAddr) -> u64) -> Signature {
    let [mut exact, mut loose, mut shape] = [0u64; 3];
    for instruction in Decoder::new(bytes, address.get()).filter(|instruction| !instruction.is_padding()) {
        let called = match instruction.flow() {
            Flow::Call => callee(instruction.target()),
            _ => 0,
        };
        let (mnemonic, (constant, field)) = (instruction.mnemonic(), numbers(&instruction));
        let registers = [instruction.op0_register(), instruction.op1_register(), instruction.memory_base()];
        exact = combine(exact, (mnemonic, registers, constant, field, called));
        // Spills, copies and the size of the frame are the register allocator's business.
        let in_frame = registers.contains(&Register::RSP);
        let is_copy =
            mnemonic == Mnemonic::Mov && constant.is_none() && (in_frame || !instruction.has_memory_operand());
        if !is_copy && !matches!(mnemonic, Mnemonic::Push | Mnemonic::Pop) {
            let numbers = (!in_frame).then_some((constant, field));
            loose = loose.wrapping_add(combine(1, (mnemonic, numbers, called)));
            shape = shape.wrapping_add(combine(1, (mnemonic, called)));
        }
    }
    [exact, loose, shape]
}

/// The immediate and the displacement, where they cannot be addresses.
fn numbers(instruction: &Instruction) -> (Option<u64>, u64) {
    let unless_address = |number: u64| if (LEAST_ADDRESS..1 << 31).contains(&number) { 0 } else { number };
    let constant = (0..instruction.op_count()).find_map(|operand| instruction.try_immediate(operand).ok());
    let has_field = instruction.has_memory_operand() && !instruction.is_ip_rel_memory_operand();
    (constant.map(unless_address), if has_field { unless_address(instruction.memory_displacement64()) } else { 0 })
}
