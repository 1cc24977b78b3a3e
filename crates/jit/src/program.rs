//! What the compiler needs to know of an image. It is stored in the image, so that a later run
//! need not read any IR.

use std::ffi::OsString;
use std::ops::Range;

use hotcold_flow::Node;
use serde::{Deserialize, Serialize};

use crate::assembly::Prelude;
use crate::error::Error;
use crate::options::Settings;
use crate::protocol::{Control, most_objects};

pub const PAGE: u64 = 4096;
const MIB: u64 = 1 << 20;
/// Optimized code goes in this section, which keeps it together.
pub const OPTIMIZED_SECTION: &std::ffi::CStr = c".text.hot";
/// The symbol at function 0's slot.
pub const SLOTS: &std::ffi::CStr = c"hotcold.slots";
/// Objects call the program's own symbols by this and their index. Under its own name, a local
/// `sqrt` would be taken for the library's.
pub const NUMBERED: &str = "hotcold.";

/// Where a symbol is. Addresses are offsets from the start of the image.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Place {
    /// A function that is compiled here, and the address of its stub.
    Function(Node, u64),
    Near(u64),
    /// A variable too large to lie near the code.
    Far(u64),
    /// In a library. The loader puts its address into the GOT cell, and a function has a PLT stub.
    Imported {
        cell: u64,
        stub: Option<u64>,
    },
    /// The GOT cells by which code finds a thread-local.
    ThreadLocal {
        cell: u64,
    },
    /// A weak symbol that nothing defines.
    Null,
    Missing,
}

impl Place {
    /// The address, if it is in the image.
    pub fn address(self) -> Option<u64> {
        match self {
            Self::Function(_, address) | Self::Near(address) | Self::Far(address) => Some(address),
            _ => None,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Symbol {
    pub name: String,
    pub place: Place,
}

impl Symbol {
    /// What the assembler calls it. In IR, a leading byte of 1 only turns mangling off.
    pub fn assembler_name(&self) -> &str {
        self.name.strip_prefix('\x01').unwrap_or(&self.name)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Program {
    /// What messages call it.
    pub name: String,
    pub settings: Settings,
    /// A hash that tells the build of the JIT that made the image from others.
    pub compiler: u128,
    /// In the order of [`crate::ir::source::Source::globals`].
    pub symbols: Vec<Symbol>,
    /// The symbol of each function that is compiled here.
    pub functions: Vec<usize>,
    /// What the runtime, assembly, and the libraries define beyond those.
    pub other_symbols: Vec<Symbol>,
    /// The constructors and `main`.
    pub first_functions: Vec<Node>,
    pub slots: u64,
    /// Where the cells of the imports start.
    pub got: u64,
    pub session: Session,
    /// The start and the FDE of each piece of code that is in the image's file.
    pub frames: Vec<(u64, u64)>,
    pub prelude: Prelude,
    /// The libraries that are loaded with the image.
    pub libraries: Vec<OsString>,
    /// Where the file has the runtime's [`crate::protocol::Layout`].
    pub layout_in_file: u64,
}

impl Program {
    pub fn function(&self, id: Node) -> &Symbol {
        &self.symbols[self.functions[id as usize]]
    }

    pub fn name(&self, id: Node) -> &str {
        &self.function(id).name
    }

    pub fn failure(&self, id: Node, cause: String) -> Error {
        Error::Compile { name: self.name(id).to_owned(), cause }
    }

    /// What an object calls a function's body or its continuation, and so what debuggers show.
    pub fn body_name(&self, id: Node, is_continuation: bool) -> String {
        let name = self.function(id).assembler_name();
        // The assembler gives these a meaning of its own.
        let is_plain = !name.is_empty() && !name.starts_with(".L") && !name.contains(['@', '\0']);
        format!("{}{}", if is_plain { name } else { "hotcold.body" }, if is_continuation { ".loop" } else { "" })
    }
}

/// The addresses that an image keeps free for what the compiler adds, in their order.
#[derive(Serialize, Deserialize)]
pub struct Session {
    pub control: Range<u64>,
    /// The image's `.eh_frame_hdr`.
    pub unwind_table: Range<u64>,
    /// Tells the compiler the absolute addresses of the imports.
    pub got_copy: Range<u64>,
    pub constants: Range<u64>,
    pub symbol_files: Range<u64>,
    /// Variables that inline assembly defines.
    pub data: Range<u64>,
    /// Quick code, optimized code, and each section whose bounds the program asks for.
    pub code: Vec<CodeRegion>,
}

#[derive(Serialize, Deserialize)]
pub struct CodeRegion {
    pub section: Vec<u8>,
    pub range: Range<u64>,
    /// Where the stubs end that lie at its start.
    pub free: u64,
}

impl Session {
    /// The unwind table's header starts this far into its range, so that its entries are aligned words.
    pub const UNWIND_TABLE_OFFSET: u64 = 4;

    /// The room for each tier's code. It follows the program's size, and yields to a limit on addresses.
    pub fn tier_size(functions: usize, bitcode: usize, address_limit: u64) -> u64 {
        // Under a debugger each object takes a page.
        (8 * MIB + 8 * bitcode as u64 + PAGE * functions as u64).min(256 * MIB).min(address_limit / 16)
    }

    pub fn new(start: u64, functions: usize, tier: u64, sections: Vec<Vec<u8>>, frames: u64, got: u64) -> Self {
        let mut end = start;
        let mut take = |size: u64| {
            let start = end;
            end += size.next_multiple_of(PAGE);
            start..end
        };
        let regions = 2 + sections.len() as u64;
        let control = take(Control::size(functions) as u64);
        let unwind_table = take(16 + 8 * (regions * most_objects(functions) as u64 + frames));
        let (got_copy, constants, symbol_files, data) = (take(got), take(tier / 2), take(tier), take(tier / 2));
        let tiers = [(Vec::new(), tier), (OPTIMIZED_SECTION.to_bytes().to_vec(), tier)];
        let code = tiers.into_iter().chain(sections.into_iter().map(|section| (section, 16 * MIB)));
        let code = code.map(|(section, size)| {
            let range = take(size);
            CodeRegion { section, free: range.start, range }
        });
        Self { code: code.collect(), control, unwind_table, got_copy, constants, symbol_files, data }
    }

    pub fn range(&self) -> Range<u64> {
        self.control.start..self.code.last().map_or(self.data.end, |region| region.range.end)
    }
}

/// Takes the next addresses from the start of a free range.
pub fn allocate(free: &mut Range<u64>, size: u64, alignment: u64) -> Result<u64, String> {
    let start = free.start.next_multiple_of(alignment.max(1));
    let end = start.checked_add(size).filter(|&end| end <= free.end);
    free.start = end.ok_or("the program's code and data exceed the space for them")?;
    Ok(start)
}
