//! The new `.eh_frame` must begin with the original's CIEs and FDEs, and `.eh_frame_hdr` must list exactly its FDEs.

use crate::abi::Abi;
use crate::fault::Fault;
use crate::file::{File, LE};
use gimli::{BaseAddresses, CieOrFde, DwEhPe, EhFrame, EndianSlice, LittleEndian, Reader, UnwindSection};
use object::read::elf::SectionHeader;
use rustc_hash::FxHashMap;

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Cie<'a> = gimli::CommonInformationEntry<Bytes<'a>>;
pub type Fde<'a> = gimli::FrameDescriptionEntry<Bytes<'a>>;

/// Four signed bytes that count from their own address.
const RELATIVE: u8 = 0x1b;

pub struct Entries<'a> {
    pub section: EhFrame<Bytes<'a>>,
    pub bases: BaseAddresses,
    bytes: &'a [u8],
    address: u64,
}

impl<'a> Entries<'a> {
    pub fn of(file: &File<'a>) -> Option<Self> {
        let (bytes, address) = match file.section(".eh_frame").filter(|section| section.sh_addr(LE) != 0) {
            Some(section) => (section.data(LE, file.data).ok()?, section.sh_addr(LE)),
            None => (&[][..], 0),
        };
        let bases = BaseAddresses::default().set_eh_frame(address);
        Some(Self { section: EhFrame::new(bytes, LittleEndian), bases, bytes, address })
    }

    /// Visits the entries from `start` on, which must follow one another. Returns their end.
    fn visit(
        &self,
        start: usize,
        mut on_cie: impl FnMut(&Cie<'a>) -> Option<()>,
        mut on_fde: impl FnMut(&Fde<'a>) -> Option<()>,
    ) -> Option<usize> {
        let (mut entries, mut cies, mut end) = (self.section.entries(&self.bases), FxHashMap::default(), 0);
        while let Some(entry) = entries.next().ok()? {
            let (offset, length) = match &entry {
                CieOrFde::Cie(cie) => (cie.offset(), cie.entry_len()),
                CieOrFde::Fde(fde) => (fde.offset(), fde.entry_len()),
            };
            (std::mem::replace(&mut end, offset + 4 + length) == offset).then_some(())?;
            match entry {
                CieOrFde::Cie(cie) => {
                    (offset < start || on_cie(&cie).is_some()).then_some(())?;
                    cies.insert(offset, cie);
                }
                CieOrFde::Fde(_) if offset < start => {}
                CieOrFde::Fde(fde) => {
                    let cie = |_: &_, _: &_, at: gimli::EhFrameOffset| cies.get(&at.0).cloned().ok_or(gimli::Error::Io);
                    on_fde(&fde.parse(cie).ok()?)?
                }
            }
        }
        Some(end)
    }
}

/// Returns where each FDE of new code starts, and its offset, sorted.
pub fn check(old: &File, new: &File) -> Result<Vec<(u64, usize)>, Fault> {
    let (before, after) = Entries::of(old).zip(Entries::of(new)).ok_or(Fault::Unreadable("unwind table"))?;
    let mut kept = Kept::default();
    let end = kept.compare(&before, &after).ok_or(Fault::Structure("the old code's unwind data was changed"))?;
    let (mut added, mut extents) = (Vec::new(), Vec::new());
    let on_fde = |fde: &Fde| {
        let start = fde.initial_address();
        added.push((start, fde.offset()));
        extents.push(start..fde.end_address());
        let is_new_code = old.bytes_at(start).is_empty() && (1..=new.code_at(start).len() as u64).contains(&fde.len());
        (is_new_code && fde.cie().offset() >= end && is_portable(fde, &after, new.abi)).then_some(())
    };
    let end = after.visit(end, |cie| is_usual(cie, &after, &kept.personalities, new.abi).then_some(()), on_fde);
    extents.sort_unstable_by_key(|extent| extent.start);
    let are_apart = extents.array_windows().all(|[first, next]| first.end <= next.start);
    if end.and_then(|end| after.bytes.get(end..)) != Some(&[0; 4]) || !are_apart {
        return Err(Fault::Structure("a new CIE or FDE is wrong"));
    }
    added.sort_unstable();
    kept.fdes.extend(&added);
    kept.fdes.sort_unstable();
    lists(new, after.address, &kept.fdes).ok_or(Fault::Structure("the output's unwind index is wrong"))?;
    Ok(added)
}

/// What was found in the original's entries.
#[derive(Default)]
struct Kept {
    /// The start of each FDE's code, and its offset.
    fdes: Vec<(u64, usize)>,
    personalities: Vec<gimli::Pointer>,
}

fn width(encoding: DwEhPe) -> usize {
    if matches!(encoding.0 & 7, 0 | 4) { 8 } else { 4 }
}

impl Kept {
    /// The old entries' bytes must be the same, but for PC-relative pointers, which must lead to the same
    /// places from the new section. Returns where the entries end.
    fn compare(&mut self, before: &Entries, after: &Entries) -> Option<usize> {
        let (mut in_cies, mut pointers) = (Vec::new(), Vec::new());
        let on_cie = |cie: &Cie| {
            if let Some((encoding, personality)) = cie.personality_with_encoding() {
                self.personalities.push(personality);
                in_cies.push((personality_field(before.bytes, cie.offset())?, encoding));
            }
            Some(())
        };
        let on_fde = |fde: &Fde| {
            let encoding = fde.cie().fde_address_encoding().unwrap_or(gimli::DW_EH_PE_absptr);
            pointers.push((fde.offset() + 8, encoding));
            pointers.extend(fde.cie().lsda_encoding().map(|lsda| (fde.offset() + 9 + 2 * width(encoding), lsda)));
            let is_near = fde.initial_address().saturating_add(fde.len()) < 1 << 31;
            self.fdes.extend((fde.len() > 0 && is_near).then(|| (fde.initial_address(), fde.offset())));
            Some(())
        };
        let end = before.visit(0, on_cie, on_fde)?;
        let (was, mut is) = (before.bytes.get(..end)?, after.bytes.get(..end)?.to_vec());
        for (at, encoding) in pointers.into_iter().chain(in_cies) {
            let field = at..at + width(encoding);
            // A pointer of zero stands for none, wherever it lies.
            if encoding.application() == gimli::DW_EH_PE_pcrel && was.get(field.clone())?.iter().any(|&byte| byte != 0)
            {
                let distance = is[field.clone()].iter().rfold(0u64, |sum, &byte| sum << 8 | u64::from(byte));
                let undone = distance.wrapping_add(after.address).wrapping_sub(before.address);
                is[field.clone()].copy_from_slice(&undone.to_le_bytes()[..field.len()]);
            }
        }
        (was == is).then_some(end)
    }
}

/// Where a CIE holds its personality routine.
fn personality_field(bytes: &[u8], cie: usize) -> Option<usize> {
    let mut reader = Bytes::new(bytes.get(cie + 9..)?, LittleEndian);
    let augmentation = reader.read_null_terminated_slice().ok()?;
    for letter in augmentation.iter() {
        match letter {
            // Two factors and the return address's column come before the length of the data.
            b'z' => (0..4).try_for_each(|_| reader.skip_leb128()).ok()?,
            b'L' | b'R' => reader.skip(1).ok()?,
            b'P' => return Some(bytes.len() - reader.len() + 1),
            _ => {}
        }
    }
    None
}

/// A new CIE has one of the two forms that compilers write, and no personality routine that the original lacks.
fn is_usual(cie: &Cie, entries: &Entries, personalities: &[gimli::Pointer], abi: &Abi) -> bool {
    let bytes = &entries.bytes[cie.offset() + 8..cie.offset() + 4 + cie.entry_len()];
    // The version and the augmentation string come before the factors, and the augmentation's data after them.
    let after = |head: &[u8]| bytes.strip_prefix(head)?.strip_prefix(&abi.cie_factors);
    let rest = match (cie.personality(), after(b"\x01zR\0"), after(b"\x01zPLR\0")) {
        (None, Some([1, RELATIVE, rest @ ..]), _) => rest,
        (Some(routine), _, Some([7, form, _, _, _, _, RELATIVE, RELATIVE, rest @ ..]))
            if form & 0x7f == RELATIVE && personalities.contains(&routine) =>
        {
            rest
        }
        _ => return false,
    };
    rest.strip_prefix(abi.cie_instructions).is_some_and(|padding| padding.iter().all(|&byte| byte == 0))
}

/// Whether a new FDE keeps to the instructions that all unwinders read alike.
fn is_portable(fde: &Fde, entries: &Entries, abi: &Abi) -> bool {
    use gimli::CallFrameInstruction::*;
    // The length of its augmentation data follows two distances and a size.
    let data_bytes = if fde.cie().has_lsda() { 4 } else { 0 };
    let mut instructions = fde.instructions(&entries.section, &entries.bases);
    loop {
        match instructions.next() {
            Ok(None) => return entries.bytes.get(fde.offset() + 16) == Some(&data_bytes),
            // GCC's unwinder takes a restored register for unsaved, whatever the CIE says.
            Ok(Some(Restore { register })) if register == abi.return_address => return false,
            Ok(Some(SetLoc { .. } | RememberState | RestoreState | NegateRaState)) | Err(_) => return false,
            Ok(Some(_)) => {}
        }
    }
}

/// Whether `.eh_frame_hdr` has the one form that all unwinders search, and these entries.
fn lists(file: &File, frames: u64, fdes: &[(u64, usize)]) -> Option<()> {
    let section = file.section(".eh_frame_hdr")?;
    let (address, bytes) = (section.sh_addr(LE), section.data(LE, file.data).ok()?);
    let (fields, []) = bytes.strip_prefix(&[1, RELATIVE, 0x03, 0x3b])?.as_chunks() else { return None };
    let table =
        fdes.iter().flat_map(|&(code, offset)| [code, frames + offset as u64].map(|to| to.wrapping_sub(address)));
    let expected = [frames.wrapping_sub(address + 4), fdes.len() as u64].into_iter().chain(table);
    expected.eq(fields.iter().map(|&field| i32::from_le_bytes(field) as u64)).then_some(())
}
