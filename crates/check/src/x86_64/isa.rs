//! Decoding, and the System V ABI for x86-64.
//!
//! A call pushes its return address, so at a function's entry the CFA is `rsp + 8` and the return
//! address lies just below it. Results come back in `rax` and `rdx`. A callee keeps `rbx`, `rbp` and
//! `r12` to `r15`. Under indirect branch tracking, an indirect branch must land on `endbr64`.

use super::operands::{STATUS_FLAGS, access, locations};
use super::operation::JUMP_BYTES;
use super::scan;
use crate::abi::Abi;
use crate::isa::{Access, Isa, Locations, PossibleBranch};
use iced_x86::Register::{R12, R13, R14, R15, RAX, RBP, RBX, RDX};
use iced_x86::{Decoder, DecoderOptions, Instruction, InstructionInfoFactory};
use object::elf;
use std::ops::Range;

#[derive(Clone, Copy, Default)]
pub struct X86_64;

pub struct Scratch(InstructionInfoFactory);

impl Default for Scratch {
    fn default() -> Self {
        Self(InstructionInfoFactory::new())
    }
}

impl Isa for X86_64 {
    type Operation = Instruction;
    type Decoder<'a> = Decoder<'a>;
    type Scratch = Scratch;

    const ABI: &'static Abi = &Abi {
        machine: elf::EM_X86_64,
        page_bytes: 4096,
        relative_relocation: elf::R_X86_64_RELATIVE,
        import_relocations: [elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_GLOB_DAT],
        stack_pointer: gimli::X86_64::RSP,
        frame_pointer: gimli::X86_64::RBP,
        return_address: gimli::X86_64::RA,
        cfa_at_entry: 8,
        return_address_at_entry: Some(-8),
        // 1, -8 and column 16.
        cie_factors: [1, 0x78, 16],
        // DW_CFA_def_cfa rsp, 8; DW_CFA_offset column 16, 1 * -8.
        cie_instructions: &[0x0c, 7, 8, 0x90, 1],
        forward_bytes: JUMP_BYTES as u64,
        marker: b"\xf3\x0f\x1e\xfa",
    };
    const FLAGS: Locations = STATUS_FLAGS;
    const RESULTS: Locations = locations(&[RAX, RDX]);
    const CALLEE_SAVED: Locations = locations(&[RBX, RBP, R12, R13, R14, R15]);
    const ALIGNMENT: u64 = 1;
    const LONGEST_INSTRUCTION: u64 = 15;

    fn decoder(bytes: &[u8]) -> Decoder<'_> {
        Decoder::new(64, bytes, DecoderOptions::NONE)
    }

    #[inline]
    fn decode(decoder: &mut Decoder, offset: usize, address: u64, into: &mut Instruction) {
        if decoder.set_position(offset).is_ok() {
            decoder.set_ip(address);
            decoder.decode_out(into);
        } else {
            *into = Self::invalid(address);
        }
    }

    fn invalid(address: u64) -> Instruction {
        let mut instruction = Instruction::default();
        instruction.set_ip(address);
        instruction
    }

    fn access(operation: &Instruction, scratch: &mut Scratch) -> Access {
        access(operation, &mut scratch.0)
    }

    fn long_branches(segment: (u64, &[u8]), part: Range<usize>) -> impl Iterator<Item = PossibleBranch> {
        scan::long_branches(segment, part)
    }

    fn short_branches(segment: (u64, &[u8]), targets: Range<u64>) -> Vec<u64> {
        scan::short_branches(segment, targets)
    }
}
