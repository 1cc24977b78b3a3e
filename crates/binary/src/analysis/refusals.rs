//! Files in which no function can be moved safely.

use crate::elf::{Elf, SECTION_PREFIX};
use crate::error::{Error, Result};
use memchr::memmem;
use object::elf;

const RUNTIME: &str = "its language's runtime (Go, OCaml or GHC) looks return addresses up in tables of its own";
const SELF_CHECK: &str = "it verifies its own bytes";
const GPROF: &str = "it is built for gprof, which counts only calls from the old code";
const KERNEL: &str = "it is a kernel";

const SECTIONS: [(&str, &str); 9] = [
    (".gopclntab", RUNTIME),
    (".data.rel.ro.gopclntab", RUNTIME),
    (".go.buildinfo", RUNTIME),
    (".note.go.buildid", RUNTIME),
    (".note.fdo.integrity", SELF_CHECK),
    (".module-checksum", SELF_CHECK),
    (".modinfo", KERNEL),
    ("__ksymtab", KERNEL),
    (".upx", "it is packed"),
];

const SYMBOLS: [(&str, &str); 9] = [
    ("caml_frametable\0", RUNTIME),
    ("caml_call_gc\0", RUNTIME),
    ("stg_upd_frame_info\0", RUNTIME),
    ("stg_returnToStackTop\0", RUNTIME),
    ("BORINGSSL_bcm_text_start\0", SELF_CHECK),
    ("BORINGSSL_integrity_test\0", SELF_CHECK),
    ("FIPS_text_start\0", SELF_CHECK),
    ("wolfCrypt_FIPS_first\0", SELF_CHECK),
    ("FREEBL_GetVector\0", SELF_CHECK),
];

/// Strings that give a stripped file away. They are spelled backwards so that hotcold's own
/// executable does not hold them.
const REVERSED_STRINGS: [(&str, &str); 4] = [
    ("\0MARAPNURLMACO", RUNTIME),
    ("\0STRCHG\0", RUNTIME),
    ("\0.deliaf tset ytirgetni SPIF", SELF_CHECK),
    ("\0redivorP SPIF LSSnepO", SELF_CHECK),
];

pub fn check(elf: &Elf) -> Result<()> {
    if elf.sections.iter().any(|section| section.name.starts_with(SECTION_PREFIX.as_bytes())) {
        return Err(Error::OwnOutput);
    }
    let relocates_text = elf.dynamic_value(elf::DT_TEXTREL).is_some()
        || elf.dynamic_value(elf::DT_FLAGS).is_some_and(|flags| flags & elf::DF_TEXTREL.0 != 0);
    if relocates_text {
        return Err(Error::Refused("it has text relocations, so the loader changes its code"));
    }
    if elf.dynamic_value(elf::DT_REL).is_some() {
        return Err(Error::Refused("its relocations have no addends"));
    }
    // Only the start-up code of a program that is built with `-pg` makes a static link take in the writer of `gmon.out`.
    let writes_profile = elf.is_static();
    let holds = |text: &str| {
        let forwards: Vec<u8> = std::hint::black_box(text).bytes().rev().collect();
        elf.section(".rodata").is_some_and(|constants| memmem::find(constants.bytes, &forwards).is_some())
    };
    if elf.imports_any(&["mcount", "_mcount", "__fentry__"]) || writes_profile && holds("\0XIFERP_TUO_NOMG") {
        return Err(Error::Refused(GPROF));
    }
    let by_section = || SECTIONS.iter().find(|(name, _)| elf.section(name).is_some());
    let by_symbol = || {
        let has = |table: crate::elf::SymbolTable, name: &str| {
            memmem::find(table.strings, name.as_bytes()).is_some()
                && table.entries.iter().any(|symbol| table.name_starts_with(symbol, name.as_bytes()))
        };
        SYMBOLS.iter().find(|(name, _)| has(elf.exports, name) || has(elf.symbols, name))
    };
    let by_string = || REVERSED_STRINGS.iter().find(|(text, _)| holds(text));
    by_section().or_else(by_symbol).or_else(by_string).map_or(Ok(()), |(_, cause)| Err(Error::Refused(cause)))
}
