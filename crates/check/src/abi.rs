//! The numbers that differ between architectures in ELF headers, relocations and CFI.

use object::elf::{Machine, RelocationType};

pub struct Abi {
    pub machine: Machine,
    pub page_bytes: u64,
    /// The dynamic relocation that only adds the file's load address.
    pub relative_relocation: RelocationType,
    /// Those that fill a slot of the GOT with the address of a symbol.
    pub import_relocations: [RelocationType; 2],
    pub stack_pointer: gimli::Register,
    pub frame_pointer: gimli::Register,
    /// The column of an unwind row that holds the return address.
    pub return_address: gimli::Register,
    /// At a function's entry, the CFA's distance from the stack pointer.
    pub cfa_at_entry: i64,
    /// At a function's entry, the return address's distance from the CFA. `None` if it is in a register.
    pub return_address_at_entry: Option<i64>,
    /// The code alignment, data alignment and return address column of a compiler's CIE, as encoded.
    pub cie_factors: [u8; 3],
    /// The CFI with which such a CIE gives the row at a function's entry.
    pub cie_instructions: &'static [u8],
    /// The size of a forwarding jump: one that is written over old code, and leads to its copy.
    pub forward_bytes: u64,
    /// The instruction on which an indirect branch must land, where the processor enforces that.
    pub marker: &'static [u8],
}
