//! Maps a stand-in, or resets a file that is mapped already, so that memory is as the kernel leaves it at `exec`.

use crate::arch::{Call, PAGE, call};
use crate::system::{self, ANONYMOUS, EXECUTE, FIXED, FIXED_NOREPLACE, File, PRIVATE, READ, WRITE};
use core::ffi::CStr;
use core::ops::Range;
use core::slice;

const LOAD: u32 = 1;
const DYNAMIC: u32 = 2;
const PROGRAM_HEADERS: u32 = 6;
const FIXED_ADDRESS: u16 = 2;
const MOST_SEGMENTS: usize = 32;

/// `Elf64_Ehdr`.
#[repr(C)]
#[derive(Default)]
struct Header {
    identity: [u8; 16],
    kind: u16,
    machine: u16,
    version: u32,
    entry: usize,
    segments_offset: usize,
    sections_offset: usize,
    flags: u32,
    header_bytes: u16,
    segment_bytes: u16,
    segments: u16,
    sections: [u16; 3],
}

/// `Elf64_Phdr`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Segment {
    kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    physical_address: usize,
    file_bytes: usize,
    memory_bytes: usize,
    alignment: usize,
}

impl Segment {
    fn protection(&self) -> usize {
        let bits = [(1, EXECUTE), (2, WRITE), (4, READ)];
        bits.iter().filter(|(flag, _)| self.flags & flag != 0).map(|(_, protection)| protection).sum()
    }

    /// The pages that come from the file.
    fn file_pages(&self, base: usize) -> Range<usize> {
        let start = (base + self.address) & !(PAGE - 1);
        start..if self.file_bytes > 0 { (base + self.address + self.file_bytes).next_multiple_of(PAGE) } else { start }
    }

    fn end(&self, base: usize) -> usize {
        (base + self.address + self.memory_bytes).next_multiple_of(PAGE)
    }

    /// Clears what the last of the file's pages holds of the `.bss`.
    unsafe fn clear_tail(&self, base: usize) {
        if (1..self.memory_bytes).contains(&self.file_bytes) && self.protection() & WRITE != 0 {
            let tail = base + self.address + self.file_bytes;
            // SAFETY: the caller has mapped the segment, and nothing uses it.
            unsafe { (tail as *mut u8).write_bytes(0, self.file_pages(base).end - tail) };
        }
    }
}

fn of_kind(segments: &[Segment], kind: u32) -> impl Iterator<Item = &Segment> {
    segments.iter().filter(move |segment| segment.kind == kind)
}

/// The pages from the first segment to the last.
fn span(segments: &[Segment], base: usize) -> Option<Range<usize>> {
    let start = of_kind(segments, LOAD).map(|segment| segment.file_pages(base).start).min()?;
    Some(start..of_kind(segments, LOAD).map(|segment| segment.end(base)).max()?)
}

/// A file that the kernel has mapped. All is read from memory, as the file may be closed to this user, or gone.
pub struct Mapped {
    base: usize,
    segments: &'static [Segment],
}

impl Mapped {
    /// # Safety
    /// The arguments must be `AT_PHDR` and `AT_PHNUM`.
    pub unsafe fn program(headers: usize, count: usize) -> Self {
        // SAFETY: the loader has read them from there too.
        let segments = unsafe { slice::from_raw_parts(headers as *const Segment, count) };
        let base = of_kind(segments, PROGRAM_HEADERS).next().map_or(0, |table| headers.wrapping_sub(table.address));
        Self { base, segments }
    }

    /// Returns its entry point too.
    ///
    /// # Safety
    /// `base` must be `AT_BASE`, and not zero.
    pub unsafe fn loader(base: usize) -> (Self, usize) {
        // SAFETY: a loader's first segment begins with its file, and holds its headers.
        unsafe {
            let header = &*(base as *const Header);
            let segments = slice::from_raw_parts((base + header.segments_offset) as _, header.segments.into());
            (Self { base, segments }, base + header.entry)
        }
    }

    fn bytes(&self, segment: &Segment) -> &[u8] {
        // SAFETY: the segment is one of this file's, all of which are mapped.
        unsafe { slice::from_raw_parts((self.base + segment.address) as *const u8, segment.file_bytes) }
    }

    pub fn code(&self) -> Option<&[u8]> {
        Some(self.bytes(of_kind(self.segments, LOAD).find(|segment| segment.protection() & EXECUTE != 0)?))
    }

    /// The address of a symbol that the loader exports. Linkers put the names right after the symbols.
    pub fn symbol(&self, name: &CStr) -> Option<usize> {
        const DT_STRTAB: usize = 5;
        const DT_SYMTAB: usize = 6;
        // SAFETY: the dynamic section and the tables that it names are mapped.
        unsafe {
            let entries = self.bytes(of_kind(self.segments, DYNAMIC).next()?).align_to::<[usize; 2]>().1;
            // The loader may have added its base to these already.
            let table = |tag| {
                let value = entries.iter().find(|entry| entry[0] == tag)?[1];
                Some(if value < self.base { self.base + value } else { value })
            };
            let (symbols, names) = (table(DT_SYMTAB)?, table(DT_STRTAB)?);
            let symbols = slice::from_raw_parts(symbols as *const [usize; 3], names.checked_sub(symbols)? / 24);
            let is_wanted = |symbol: &&[usize; 3]| CStr::from_ptr((names + symbol[0] as u32 as usize) as _) == name;
            symbols.iter().find(is_wanted).map(|symbol| self.base + symbol[1])
        }
    }

    /// Undoes all writes to its data.
    ///
    /// # Safety
    /// Nothing may rely on those writes any more.
    pub unsafe fn reset(&self) -> Option<()> {
        for segment in of_kind(self.segments, LOAD).filter(|segment| segment.protection() & WRITE != 0) {
            // SAFETY: as the caller says.
            unsafe {
                system::discard_writes(segment.file_pages(self.base).start..segment.end(self.base))?;
                segment.clear_tail(self.base);
            }
        }
        Some(())
    }
}

/// A program's stand-in, for which the address space is reserved.
pub struct StandIn {
    file: File,
    header: Header,
    segments: [Segment; MOST_SEGMENTS],
    base: usize,
    /// The original's pages, and those claimed beyond them.
    room: Range<usize>,
}

impl StandIn {
    /// Claims the addresses that it needs beyond those of `original`, whose place it is to take.
    /// The heap, which is still unused, begins soon after a program and may have to give way.
    pub fn new(file: File, original: &Mapped) -> Option<Self> {
        let (mut header, mut all, base) = (Header::default(), [Segment::default(); MOST_SEGMENTS], original.base);
        // SAFETY: the buffers are as long as the calls are told, and hold only integers.
        let segments = unsafe {
            call(Call::Pread, [file.0, &raw mut header as usize, size_of::<Header>(), 0])?;
            let segments = all.get_mut(..header.segments.into())?;
            let (start, length) = (segments.as_mut_ptr() as usize, size_of_val(segments));
            call(Call::Pread, [file.0, start, length, header.segments_offset]).filter(|&read| read == length)?;
            segments
        };
        let (old, new) = (span(original.segments, base)?, span(segments, base)?);
        let is_alike = header.identity.starts_with(b"\x7fELF\x02") && (header.kind == FIXED_ADDRESS) == (base == 0);
        if !is_alike || new.start != old.start || of_kind(segments, PROGRAM_HEADERS).count() != 1 {
            return None;
        }
        // SAFETY: only pages that `brk` has just made are unmapped, and the last mapping replaces none.
        unsafe {
            let heap = call(Call::Brk, [0])?.next_multiple_of(PAGE);
            if (old.end..new.end).contains(&heap) {
                call(Call::Brk, [new.end + PAGE]).filter(|&end| end == new.end + PAGE)?;
                call(Call::Munmap, [heap, new.end - heap])?;
            }
            if new.end > old.end {
                let flags = PRIVATE | ANONYMOUS | FIXED_NOREPLACE;
                call(Call::Mmap, [old.end, new.end - old.end, 0, flags, usize::MAX]).filter(|&at| at == old.end)?;
            }
        }
        Some(Self { file, header, segments: all, base, room: old.start..old.end.max(new.end) })
    }

    /// Maps it in the original's place, and returns the values for `AT_PHDR`, `AT_PHNUM` and `AT_ENTRY`.
    ///
    /// # Safety
    /// Nothing may use the original's memory any more.
    pub unsafe fn take_place(self) -> Option<[usize; 3]> {
        let segments = &self.segments[..self.header.segments.into()];
        // SAFETY: as the caller says. All these pages lie in the room.
        unsafe {
            call(Call::Munmap, [self.room.start, self.room.end - self.room.start])?;
            for segment in of_kind(segments, LOAD) {
                let (Range { start, end }, protection) = (segment.file_pages(self.base), segment.protection());
                if end > start {
                    let offset = segment.offset & !(PAGE - 1);
                    call(Call::Mmap, [start, end - start, protection, PRIVATE | FIXED, self.file.0, offset])?;
                    segment.clear_tail(self.base);
                }
                if segment.end(self.base) > end {
                    let flags = PRIVATE | FIXED | ANONYMOUS;
                    call(Call::Mmap, [end, segment.end(self.base) - end, protection, flags, usize::MAX])?;
                }
            }
        }
        let table = of_kind(segments, PROGRAM_HEADERS).next()?;
        Some([self.base + table.address, segments.len(), self.base + self.header.entry])
    }
}
