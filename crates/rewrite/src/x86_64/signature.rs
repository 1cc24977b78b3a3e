//! What instructions look like once everything is left out that changes from build to build.

use super::{Flow, decoder, flow, has_memory_operand, is_padding};
use crate::Address;
use iced_x86::{Instruction, Mnemonic, Register};
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;
use xxhash_rust::xxh3::xxh3_64;

/// A number at least this large may be an address, in a fixed-address file.
const LEAST_ADDRESS: u64 = 1 << 20;

/// Hashes of some code, from the strictest to the loosest.
pub type Signature = [u64; 3];

fn combine(hash: u64, value: impl std::hash::Hash) -> u64 {
    // The first hash is nearly linear, so sums of it would collide.
    xxh3_64(&FxBuildHasher.hash_one((hash, value)).to_le_bytes())
}

/// The first hash has registers and offsets; the second only what is done, with which constants and
/// fields, in any order; the third only what is done. `callee` stands for the target of a call.
pub fn signature(bytes: &[u8], address: Address, callee: impl Fn(Address) -> u64) -> Signature {
    let [mut exact, mut loose, mut shape] = [0u64; 3];
    for instruction in decoder(bytes, address).into_iter().filter(|instruction| !is_padding(instruction)) {
        let called = match flow(&instruction) {
            Flow::Call => callee(instruction.near_branch_target() as Address),
            _ => 0,
        };
        let (mnemonic, (constant, field)) = (instruction.mnemonic(), numbers(&instruction));
        let registers = [instruction.op0_register(), instruction.op1_register(), instruction.memory_base()];
        exact = combine(exact, (mnemonic, registers, constant, field, called));
        // Spills, copies and the size of the frame are the register allocator's business.
        let in_frame = registers.contains(&Register::RSP);
        let is_copy =
            mnemonic == Mnemonic::Mov && constant.is_none() && (in_frame || !has_memory_operand(&instruction));
        if !is_copy && !matches!(mnemonic, Mnemonic::Push | Mnemonic::Pop) {
            let numbers = (!in_frame).then_some((constant, field));
            loose = loose.wrapping_add(combine(1, (mnemonic, numbers, called)));
            shape = shape.wrapping_add(combine(1, (mnemonic, called)));
        }
    }
    [exact, loose, shape]
}

/// The second hash of each stretch between branches, for code whose blocks are not known. Sorted, and each once.
pub fn stretches(bytes: &[u8], address: Address) -> Vec<u64> {
    let (mut hashes, mut start) = (Vec::new(), address);
    for end in decoder(bytes, address).into_iter().filter(|instruction| flow(instruction) != Flow::Next) {
        let stretch = &bytes[(start - address) as usize..(end.ip32() - address) as usize];
        hashes.push(signature(stretch, start, |_| 0)[1]);
        start = end.next_ip32();
    }
    hashes.sort_unstable();
    hashes.dedup();
    hashes
}

/// The immediate and the displacement, where they cannot be addresses.
fn numbers(instruction: &Instruction) -> (Option<u64>, u64) {
    let unless_address = |number: u64| if (LEAST_ADDRESS..1 << 31).contains(&number) { 0 } else { number };
    let constant = (0..instruction.op_count()).find_map(|operand| instruction.try_immediate(operand).ok());
    let has_field = has_memory_operand(instruction) && !instruction.is_ip_rel_memory_operand();
    (constant.map(unless_address), if has_field { unless_address(instruction.memory_displacement64()) } else { 0 })
}

/// Where the last instruction of some code starts, padding aside.
pub fn last_instruction(bytes: &[u8], address: Address) -> Address {
    let instructions = decoder(bytes, address).into_iter().filter(|instruction| !is_padding(instruction));
    instructions.last().map_or(address, |instruction| instruction.ip32())
}
