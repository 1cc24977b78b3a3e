//! What the loader of 32-bit programs gets in place of the module.

/// An i386 shared object with one function, `la_version`, which returns 1 as the real module's does.
/// Its one page is mapped twice: as code, and as data for the dynamic section.
pub fn bytes() -> Vec<u8> {
    const PAGE: u32 = 4096;
    let dynamic = 52 + 4 * 32;
    let (hash, symbols, names, code, end) = (dynamic + 40, dynamic + 60, dynamic + 92, dynamic + 104, dynamic + 108);
    let word = |bytes: &[u8; 4]| u32::from_le_bytes(*bytes);
    let parts: [&[u32]; 10] = [
        // ET_DYN for EM_386, with four program headers and no sections.
        &[word(b"\x7fELF"), 0x01_01_01, 0, 0, 3 << 16 | 3, 1, 0, 52, 0, 0, 32 << 16 | 52, 4, 0],
        // PT_LOAD twice, PT_DYNAMIC and PT_GNU_STACK.
        &[1, 0, 0, 0, end, end, 5, PAGE],
        &[1, 0, PAGE, PAGE, end, end, 6, PAGE],
        &[2, dynamic, PAGE + dynamic, PAGE + dynamic, 40, 40, 6, 4],
        &[0x6474_e551, 0, 0, 0, 0, 0, 6, 16],
        // DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ and DT_NULL.
        &[4, hash, 5, names, 6, symbols, 10, code - names, 0, 0],
        // One bucket, which leads to symbol 1.
        &[1, 2, 1, 0, 0],
        // The null symbol, and a global function.
        &[0, 0, 0, 0, 1, code, 4, 1 << 16 | 0x12],
        &[word(b"\0la_"), word(b"vers"), word(b"ion\0")],
        // xor %eax, %eax; inc %eax; ret
        &[word(b"\x31\xc0\x40\xc3")],
    ];
    parts.concat().into_iter().flat_map(u32::to_le_bytes).collect()
}
