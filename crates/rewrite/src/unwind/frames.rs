//! The input's `.eh_frame` section: which code it describes, and a copy of it for another address.

use super::Pointer;
use crate::Address;
use crate::elf::{Elf, to_address};
use crate::error::{Error, Result};
use gimli::{
    BaseAddresses, CieOrFde, DwEhPe, EhFrame, EhFrameOffset, EndianSlice, LittleEndian, Reader, UnwindSection,
};
use rustc_hash::FxHashMap;
use std::ops::Range;

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub type Description<'a> = gimli::FrameDescriptionEntry<Bytes<'a>>;
type Common<'a> = gimli::CommonInformationEntry<Bytes<'a>>;

const UNREADABLE: Error = Error::Damaged("its .eh_frame section cannot be read");

pub struct FrameSection<'a> {
    pub section: EhFrame<Bytes<'a>>,
    pub bases: BaseAddresses,
    /// The entries, without a terminator.
    pub bytes: &'a [u8],
    pub address: Address,
    /// The code that each entry describes, and the entry's offset.
    pub described: Vec<(Range<Address>, u32)>,
    commons: FxHashMap<usize, Common<'a>>,
    /// Offset and width of each field that counts from its own address.
    relative_fields: Vec<(u32, u8)>,
}

pub struct Entry<'a> {
    pub description: Description<'a>,
    pub personality: Option<Pointer>,
    pub lsda: Option<Address>,
}

/// The width of an encoded pointer, where it is fixed.
pub fn width(encoding: DwEhPe) -> Option<u8> {
    match encoding.format() {
        gimli::DW_EH_PE_udata4 | gimli::DW_EH_PE_sdata4 => Some(4),
        gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => Some(8),
        _ => None,
    }
}

impl<'a> FrameSection<'a> {
    pub fn read(elf: &Elf<'a>) -> Result<Self> {
        let found = elf.section(".eh_frame").filter(|section| section.is_loaded());
        let (bytes, address) = found.map_or((&[][..], 0), |section| (section.bytes, section.address));
        let mut frames = Self {
            section: EhFrame::new(bytes, LittleEndian),
            bases: BaseAddresses::default().set_eh_frame(address.into()),
            bytes,
            address,
            described: Vec::new(),
            commons: FxHashMap::default(),
            relative_fields: Vec::new(),
        };
        let (section, bases) = (frames.section, frames.bases.clone());
        let mut entries = section.entries(&bases);
        let mut end = 0;
        while let Some(entry) = entries.next().map_err(|_| UNREADABLE)? {
            let (offset, length) = match entry {
                CieOrFde::Cie(common) => {
                    frames.note_personality(&common, elf).ok_or(UNREADABLE)?;
                    let extent = (common.offset(), common.entry_len());
                    frames.commons.insert(common.offset(), common);
                    extent
                }
                CieOrFde::Fde(partial) => {
                    let description = partial.parse(|_, _, offset| frames.common(offset)).map_err(|_| UNREADABLE)?;
                    frames.note_description(&description, elf).ok_or(UNREADABLE)?;
                    (partial.offset(), partial.entry_len())
                }
            };
            if offset != end {
                return Err(UNREADABLE);
            }
            end = offset + 4 + length;
        }
        if bytes.get(end..).is_none_or(|rest| rest.iter().any(|&byte| byte != 0)) {
            return Err(Error::Refused("its .eh_frame section goes on after an end mark"));
        }
        frames.bytes = &bytes[..end];
        Ok(frames)
    }

    fn common(&self, offset: EhFrameOffset) -> gimli::Result<Common<'a>> {
        self.commons.get(&offset.0).cloned().ok_or(gimli::Error::NoUnwindInfoForAddress)
    }

    /// Notes a pointer field and returns its width. An absolute one must need no relocation.
    fn note_field(&mut self, offset: usize, encoding: DwEhPe, elf: &Elf) -> Option<usize> {
        let width = width(encoding)?;
        let field = self.bytes.get(offset..offset + usize::from(width))?;
        match encoding.application() {
            _ if field.iter().all(|&byte| byte == 0) => {}
            gimli::DW_EH_PE_pcrel => self.relative_fields.push((offset as u32, width)),
            gimli::DW_EH_PE_absptr if !elf.position_independent => {}
            _ => return None,
        }
        Some(width.into())
    }

    fn note_personality(&mut self, common: &Common<'a>, elf: &Elf) -> Option<()> {
        let Some((encoding, _)) = common.personality_with_encoding() else { return Some(()) };
        let mut rest = Bytes::new(self.bytes.get(common.offset() + 9..)?, LittleEndian);
        let letters = rest.read_null_terminated_slice().ok()?;
        // Code alignment, data alignment, return column, and the length of what the letters stand for.
        (0..4).try_for_each(|_| rest.skip_leb128()).ok()?;
        let earlier =
            letters.iter().take_while(|&&letter| letter != b'P').filter(|letter| b"LR".contains(letter)).count();
        self.note_field(self.bytes.len() - rest.len() + earlier + 1, encoding, elf).map(drop)
    }

    fn note_description(&mut self, description: &Description<'a>, elf: &Elf) -> Option<()> {
        let start_field = description.offset() + 8;
        let encoding = description.cie().fde_address_encoding().unwrap_or(gimli::DW_EH_PE_absptr);
        let width = self.note_field(start_field, encoding, elf)?;
        if let Some(encoding) = description.cie().lsda_encoding() {
            self.note_field(start_field + 2 * width + 1, encoding, elf)?;
        }
        let start = description.initial_address();
        if let Some((start, end)) = to_address(start).zip(to_address(start.saturating_add(description.len())))
            && start < end
        {
            self.described.push((start..end, description.offset() as u32));
        }
        Some(())
    }

    pub fn entry(&self, offset: u32) -> Result<Entry<'a>, &'static str> {
        let description = self
            .section
            .fde_from_offset(&self.bases, EhFrameOffset(offset as usize), |_, _, offset| self.common(offset));
        let description = description.map_err(|_| "it cannot be read")?;
        if description.is_signal_trampoline() {
            return Err("it is a signal frame");
        }
        let convert = |pointer: gimli::Pointer| -> std::result::Result<_, &str> {
            let address = to_address(pointer.pointer()).ok_or("it points outside the file")?;
            Ok(Pointer { address, indirect: matches!(pointer, gimli::Pointer::Indirect(_)) })
        };
        let personality = description.personality().map(convert).transpose()?;
        // A field of zero means none, but reads as its own address when it is relative.
        let own = self.address + offset..self.address + offset + 4 + description.entry_len() as Address;
        let lsda = description
            .lsda()
            .map(convert)
            .transpose()?
            .filter(|lsda| lsda.address != 0 && !own.contains(&lsda.address));
        if lsda.is_some_and(|lsda| lsda.indirect) {
            return Err("its exception table is given indirectly");
        }
        Ok(Entry { description, personality, lsda: lsda.map(|lsda| lsda.address) })
    }

    /// Copies the entries to `out`, which will be loaded at `address`.
    pub fn copy_to(&self, out: &mut [u8], address: Address) {
        out.copy_from_slice(self.bytes);
        let shift = i64::from(self.address) - i64::from(address);
        for &(offset, width) in &self.relative_fields {
            let Some(field) = out.get_mut(offset as usize..offset as usize + usize::from(width)) else { continue };
            let mut value = [0; 8];
            value[..field.len()].copy_from_slice(field);
            field.copy_from_slice(&i64::from_le_bytes(value).wrapping_add(shift).to_le_bytes()[..field.len()]);
        }
    }
}
