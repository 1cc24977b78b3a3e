//! What a dynamic loader needs that other files do not: the kernel maps it, and it describes itself.

use super::file::Elf;
use super::records::LE;
use hotcold_ids::{AddressRange, InputAddr};
use hotcold_isa::Field;
use object::elf;

/// A static PIE is seldom another program's loader, so it is made fit for that only if it costs little.
const SMALL_BSS_BYTES: usize = 256 << 10;

/// Whether the kernel may load the file as a program's `PT_INTERP`.
///
/// Before 6.7, Linux gives a loader zeroed memory only after the data of its last segment, and must be
/// able to write there unless that ends with a page. So a loader's `.bss` becomes zeros in the file, and
/// its new code is padded. Programs and libraries need neither.
pub fn may_be_loader(elf: &Elf) -> bool {
    let is_pie = elf.dynamic_value(elf::DT_FLAGS_1).is_some_and(|flags| flags & elf::DF_1_PIE.0 != 0);
    let bss = elf.loads.last().map_or(0, |last| last.addresses.size() - last.bytes.len());
    elf.position_independent
        && elf.header.e_entry.get(LE) != 0
        && elf.segment(elf::PT_INTERP).is_none()
        && elf.dynamic_value(elf::DT_NEEDED).is_none()
        && (!is_pie || bss <= SMALL_BSS_BYTES)
}

/// The fields by which glibc's loader finds `_end`, which must lead past the new segments instead.
///
/// Each comes with the start of the section that it counts from.
///
/// The loader takes `_end` for the end of its own mapping. Unwinders and `dladdr` would not find code beyond it,
/// so the backtrace of a library's constructor would stop in the loader.
pub fn uses_of_end(elf: &Elf) -> Vec<(InputAddr, Field)> {
    if !may_be_loader(elf) || !elf.exports.defined().any(|(_, symbol, _)| elf.exports.name(symbol) == b"_rtld_global") {
        return Vec::new();
    }
    let code = elf.sections.iter().filter(|section| section.is_code());
    let uses = code.flat_map(|section| {
        let fields = elf.arch.address_loads(section.bytes, section.address, elf.memory_end());
        fields.into_iter().map(|field| (section.address, field))
    });
    uses.collect()
}
