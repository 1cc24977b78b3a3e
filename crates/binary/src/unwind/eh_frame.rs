//! The input's `.eh_frame` section: which code it describes, and a copy of it for another address.

use crate::elf::Elf;
use crate::error::{Error, Result};
use gimli::{
    BaseAddresses, CieOrFde, DwEhPe, EhFrame, EhFrameOffset, EndianSlice, LittleEndian, Reader, UnwindSection,
};
use hotcold_ids::{InputAddr, OutputAddr};
use rustc_hash::FxHashMap;
use std::ops::Range;

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;
pub type Fde<'a> = gimli::FrameDescriptionEntry<Bytes<'a>>;
type Cie<'a> = gimli::CommonInformationEntry<Bytes<'a>, usize>;

const UNREADABLE: Error = Error::Damaged("its .eh_frame section cannot be read");

/// The address of a thing, or of a word that holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pointer {
    pub address: InputAddr,
    pub indirect: bool,
}

pub struct EhFrameSection<'a> {
    pub section: EhFrame<Bytes<'a>>,
    pub bases: BaseAddresses,
    /// The entries, without a terminator.
    pub bytes: &'a [u8],
    pub address: InputAddr,
    /// The code that each FDE describes, and the FDE's offset.
    pub fdes: Vec<(Range<InputAddr>, u32)>,
    cies: FxHashMap<usize, Cie<'a>>,
    /// Offset and width of each field that counts from its own address.
    relative_fields: Vec<(u32, u8)>,
}

/// An FDE, with what it and its CIE point to.
pub struct Entry<'a> {
    pub fde: Fde<'a>,
    pub personality: Option<Pointer>,
    pub lsda: Option<InputAddr>,
}

/// The width of an encoded pointer, where it is fixed.
pub fn width(encoding: DwEhPe) -> Option<u8> {
    match encoding.format() {
        gimli::DW_EH_PE_udata4 | gimli::DW_EH_PE_sdata4 => Some(4),
        gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => Some(8),
        _ => None,
    }
}

impl<'a> EhFrameSection<'a> {
    pub fn read(elf: &Elf<'a>) -> Result<Self> {
        let found = elf.section(".eh_frame").filter(|section| section.is_loaded());
        let (bytes, address) = found.map_or((&[][..], InputAddr::ZERO), |section| (section.bytes, section.address));
        let mut frames = Self {
            section: EhFrame::new(bytes, LittleEndian),
            bases: BaseAddresses::default().set_eh_frame(address.into()),
            bytes,
            address,
            fdes: Vec::new(),
            cies: FxHashMap::default(),
            relative_fields: Vec::new(),
        };
        let (section, bases) = (frames.section, frames.bases.clone());
        let mut entries = section.entries(&bases);
        let mut end = 0;
        while let Some(entry) = entries.next().map_err(|_| UNREADABLE)? {
            let (offset, length) = match entry {
                CieOrFde::Cie(cie) => {
                    frames.note_personality(&cie, elf).ok_or(UNREADABLE)?;
                    let extent = (cie.offset(), cie.entry_len());
                    frames.cies.insert(cie.offset(), cie);
                    extent
                }
                CieOrFde::Fde(partial) => {
                    let fde = partial.parse(|_, _, offset| frames.cie(offset)).map_err(|_| UNREADABLE)?;
                    frames.note_fde(&fde, elf).ok_or(UNREADABLE)?;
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

    fn cie(&self, offset: EhFrameOffset) -> gimli::Result<Cie<'a>> {
        self.cies.get(&offset.0).cloned().ok_or(gimli::Error::NoUnwindInfoForAddress)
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

    fn note_personality(&mut self, cie: &Cie<'a>, elf: &Elf) -> Option<()> {
        let Some((encoding, _)) = cie.personality_with_encoding() else { return Some(()) };
        let mut rest = Bytes::new(self.bytes.get(cie.offset() + 9..)?, LittleEndian);
        let letters = rest.read_null_terminated_slice().ok()?;
        // Code alignment, data alignment, return column, and the length of what the letters stand for.
        (0..4).try_for_each(|_| rest.skip_leb128()).ok()?;
        let earlier =
            letters.iter().take_while(|&&letter| letter != b'P').filter(|letter| b"LR".contains(letter)).count();
        self.note_field(self.bytes.len() - rest.len() + earlier + 1, encoding, elf).map(drop)
    }

    fn note_fde(&mut self, fde: &Fde<'a>, elf: &Elf) -> Option<()> {
        let start_field = fde.offset() + 8;
        let encoding = fde.cie().fde_address_encoding().unwrap_or(gimli::DW_EH_PE_absptr);
        let width = self.note_field(start_field, encoding, elf)?;
        if let Some(encoding) = fde.cie().lsda_encoding() {
            self.note_field(start_field + 2 * width + 1, encoding, elf)?;
        }
        let start = fde.initial_address();
        if let Some((start, end)) = InputAddr::checked(start).zip(InputAddr::checked(start.saturating_add(fde.len())))
            && start < end
        {
            self.fdes.push((start..end, fde.offset() as u32));
        }
        Some(())
    }

    pub fn entry(&self, offset: u32) -> Result<Entry<'a>, &'static str> {
        let fde =
            self.section.fde_from_offset(&self.bases, EhFrameOffset(offset as usize), |_, _, offset| self.cie(offset));
        let fde = fde.map_err(|_| "it cannot be read")?;
        if fde.is_signal_trampoline() {
            return Err("it is a signal frame");
        }
        let convert = |pointer: gimli::Pointer| -> std::result::Result<_, &str> {
            let address = InputAddr::checked(pointer.pointer()).ok_or("it points outside the file")?;
            Ok(Pointer { address, indirect: matches!(pointer, gimli::Pointer::Indirect(_)) })
        };
        let personality = fde.personality().map(convert).transpose()?;
        // A field of zero means none, but reads as its own address when it is relative.
        let own = self.address + offset..self.address + offset + 4 + fde.entry_len() as u32;
        let lsda = fde
            .lsda()
            .map(convert)
            .transpose()?
            .filter(|lsda| lsda.address != InputAddr::ZERO && !own.contains(&lsda.address));
        if lsda.is_some_and(|lsda| lsda.indirect) {
            return Err("its exception table is given indirectly");
        }
        Ok(Entry { fde, personality, lsda: lsda.map(|lsda| lsda.address) })
    }

    /// Copies the entries to `out`, which will be loaded at `address`.
    pub fn copy_to(&self, out: &mut [u8], address: OutputAddr) {
        out.copy_from_slice(self.bytes);
        let shift = self.address.kept().signed_distance_from(address);
        for &(offset, width) in &self.relative_fields {
            let Some(field) = out.get_mut(offset as usize..offset as usize + usize::from(width)) else { continue };
            let mut value = [0; 8];
            value[..field.len()].copy_from_slice(field);
            field.copy_from_slice(&i64::from_le_bytes(value).wrapping_add(shift).to_le_bytes()[..field.len()]);
        }
    }
}
