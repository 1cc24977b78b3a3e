//! Maps a program or a loader as the kernel does at `exec`.

use crate::system::{ANONYMOUS, Call, EXECUTE, FIXED, FIXED_NOREPLACE, File, PAGE, PRIVATE, READ, WRITE, call};
use core::ops::Range;

pub const LOAD: u32 = 1;
pub const DYNAMIC: u32 = 2;
pub const INTERPRETER: u32 = 3;
pub const PROGRAM_HEADERS: u32 = 6;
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
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Segment {
    pub kind: u32,
    flags: u32,
    offset: usize,
    pub address: usize,
    physical_address: usize,
    pub file_bytes: usize,
    memory_bytes: usize,
    alignment: usize,
}

impl Segment {
    pub fn protection(&self) -> usize {
        let bits = [(1, EXECUTE), (2, WRITE), (4, READ)];
        bits.iter().filter(|(flag, _)| self.flags & flag != 0).map(|(_, protection)| protection).sum()
    }
}

/// An open ELF file with its headers.
pub struct Image {
    pub file: File,
    header: Header,
    segments: [Segment; MOST_SEGMENTS],
}

impl Image {
    pub fn read(file: File) -> Option<Self> {
        let (mut header, mut segments) = (Header::default(), [Segment::default(); MOST_SEGMENTS]);
        // SAFETY: the buffers are as long as the calls are told, and hold only integers.
        unsafe {
            call(Call::Pread, [file.0, &raw mut header as usize, size_of::<Header>(), 0])?;
            let wanted = segments.get_mut(..header.segments.into())?;
            let (start, length) = (wanted.as_mut_ptr() as usize, size_of_val(wanted));
            call(Call::Pread, [file.0, start, length, header.segments_offset]).filter(|&read| read == length)?;
        }
        header.identity.starts_with(b"\x7fELF\x02").then_some(Self { file, header, segments })
    }

    pub fn entry(&self) -> usize {
        self.header.entry
    }

    pub fn segments(&self) -> &[Segment] {
        &self.segments[..self.header.segments.into()]
    }

    pub fn of_kind(&self, kind: u32) -> impl Iterator<Item = &Segment> {
        self.segments().iter().filter(move |segment| segment.kind == kind)
    }

    /// The pages from its first segment to its last.
    fn span(&self, base: usize) -> Option<Range<usize>> {
        let start = self.of_kind(LOAD).map(|segment| segment.address).min()?;
        let end = self.of_kind(LOAD).map(|segment| segment.address + segment.memory_bytes).max()?;
        Some((base + start) & !(PAGE - 1)..(base + end).next_multiple_of(PAGE))
    }

    /// Claims the addresses that this image needs beyond those of `mapped`, whose place it is to take.
    /// The heap, which is still unused, begins soon after a program and may have to give way.
    ///
    /// # Safety
    /// `mapped` must be the program, at `base`.
    pub unsafe fn make_room(&self, mapped: &Self, base: usize) -> Option<()> {
        let (old, new) = (mapped.span(base)?, self.span(base)?);
        if self.header.kind != mapped.header.kind || new.start != old.start {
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
        Some(())
    }

    /// Maps all of it in the place of `mapped`, after `make_room`.
    ///
    /// # Safety
    /// Nothing may use the memory of `mapped` any more.
    pub unsafe fn replace(&self, mapped: &Self, base: usize) -> Option<()> {
        let (old, new) = (mapped.span(base)?, self.span(base)?);
        // SAFETY: as the caller says.
        unsafe {
            call(Call::Munmap, [old.start, old.end.max(new.end) - old.start])?;
            self.of_kind(LOAD).try_for_each(|segment| self.map(segment, base))
        }
    }

    /// Undoes all writes to its data.
    ///
    /// # Safety
    /// It must be mapped at `base`, and nothing may rely on those writes any more.
    pub unsafe fn reset(&self, base: usize) -> Option<()> {
        let mut writable = self.of_kind(LOAD).filter(|segment| segment.protection() & WRITE != 0);
        // SAFETY: as the caller says.
        writable.try_for_each(|segment| unsafe { self.map(segment, base) })
    }

    unsafe fn map(&self, segment: &Segment, base: usize) -> Option<()> {
        let (start, protection) = (base + segment.address, segment.protection());
        let (first_page, file_end) = (start & !(PAGE - 1), start + segment.file_bytes);
        let zeros_start = if segment.file_bytes > 0 { file_end.next_multiple_of(PAGE) } else { first_page };
        let end = (start + segment.memory_bytes).next_multiple_of(PAGE);
        // SAFETY: all these pages are the segment's, which the caller gives up.
        unsafe {
            if segment.file_bytes > 0 {
                let (length, offset) = (zeros_start - first_page, segment.offset & !(PAGE - 1));
                call(Call::Mmap, [first_page, length, protection, PRIVATE | FIXED, self.file.0, offset])?;
                if segment.memory_bytes > segment.file_bytes && protection & WRITE != 0 {
                    (file_end as *mut u8).write_bytes(0, zeros_start - file_end);
                }
            }
            if end > zeros_start {
                let flags = PRIVATE | FIXED | ANONYMOUS;
                call(Call::Mmap, [zeros_start, end - zeros_start, protection, flags, usize::MAX])?;
            }
        }
        Some(())
    }
}
