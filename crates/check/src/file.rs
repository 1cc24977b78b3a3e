//! An ELF file as the loader sees it.

use crate::abi::Abi;
use object::LittleEndian;
use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, ProgramType, SectionHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::OnceLock;

pub const LE: LittleEndian = LittleEndian;
pub type Header = FileHeader64<LittleEndian>;
pub type Section = SectionHeader64<LittleEndian>;
pub type Segment = ProgramHeader64<LittleEndian>;

pub fn machine(data: &[u8]) -> Option<elf::Machine> {
    Some(Header::parse(data).ok()?.e_machine.get(LE))
}

pub fn extent(section: &Section) -> Range<u64> {
    section.sh_addr(LE)..section.sh_addr(LE).saturating_add(section.sh_size(LE))
}

pub struct File<'a> {
    pub abi: &'static Abi,
    pub data: &'a [u8],
    pub header: &'a Header,
    pub segments: &'a [Segment],
    pub sections: SectionTable<'a, Header>,
    pub dynamic: &'a [Dyn64<LittleEndian>],
    /// Address, bytes, and whether they may be executed.
    loads: Vec<(u64, &'a [u8], bool)>,
    /// The addends of relative relocations, and the kinds of all others, by the address that they fill.
    relocated: OnceLock<FxHashMap<u64, u64>>,
    relocation_kinds: OnceLock<FxHashMap<u64, elf::RelocationType>>,
}

impl<'a> File<'a> {
    pub fn parse(data: &'a [u8], abi: &'static Abi) -> Option<Self> {
        let header = Header::parse(data).ok().filter(|header| header.e_machine.get(LE) == abi.machine)?;
        let segments = header.program_headers(LE, data).ok()?;
        let loads = segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD);
        let loads = loads
            .map(|load| Some((load.p_vaddr(LE), load.data(LE, data).ok()?, load.p_flags(LE).0 & elf::PF_X.0 != 0)));
        let dynamic = segments.iter().find_map(|segment| segment.dynamic(LE, data).ok().flatten()).unwrap_or_default();
        Some(Self {
            abi,
            data,
            header,
            segments,
            sections: header.sections(LE, data).ok()?,
            dynamic,
            loads: loads.collect::<Option<_>>()?,
            relocated: OnceLock::new(),
            relocation_kinds: OnceLock::new(),
        })
    }

    pub fn loads(&self) -> impl Iterator<Item = &'a Segment> + use<'a> {
        self.segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD)
    }

    fn load_at(&self, address: u64) -> Option<(&'a [u8], bool)> {
        self.loads.iter().find_map(|&(start, bytes, executable)| {
            Some((bytes.get(address.checked_sub(start)? as usize..).filter(|rest| !rest.is_empty())?, executable))
        })
    }

    /// From `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> &'a [u8] {
        self.load_at(address).map_or(&[], |load| load.0)
    }

    pub fn code_at(&self, address: u64) -> &'a [u8] {
        self.load_at(address).filter(|load| load.1).map_or(&[], |load| load.0)
    }

    /// The executable segments.
    pub fn code(&self) -> impl Iterator<Item = (u64, &'a [u8])> {
        self.loads.iter().filter(|load| load.2).map(|load| (load.0, load.1))
    }

    /// Whether it is always loaded at one address, so that its code can hold addresses as plain numbers.
    pub fn is_fixed(&self) -> bool {
        self.header.e_type.get(LE) == elf::ET_EXEC
    }

    /// Whether the program cannot change the byte at `address` once the loader is done.
    pub fn is_constant(&self, address: u64) -> bool {
        self.segments.iter().filter(|segment| address.wrapping_sub(segment.p_vaddr(LE)) < segment.p_memsz(LE)).any(
            |segment| {
                let is_read_only = segment.p_type(LE) == elf::PT_LOAD && segment.p_flags(LE).0 & elf::PF_W.0 == 0;
                is_read_only || segment.p_type(LE) == elf::PT_GNU_RELRO
            },
        )
    }

    fn dynamic_relocations(&self) -> impl Iterator<Item = &'a elf::Rela64<LittleEndian>> {
        let loaded = self.sections.iter().filter(|section| section.sh_addr(LE) != 0);
        loaded.filter_map(|section| section.rela(LE, self.data).ok().flatten()).flat_map(|(relocations, _)| relocations)
    }

    /// The kind of the dynamic relocation at `address`, if it does more than add the file's base.
    pub fn relocation_at(&self, address: u64) -> Option<elf::RelocationType> {
        let kinds = self.relocation_kinds.get_or_init(|| {
            let all = self.dynamic_relocations().map(|it| (it.r_offset.get(LE), it.r_type(LE, false)));
            all.filter(|relocation| relocation.1 != self.abi.relative_relocation).collect()
        });
        kinds.get(&address).copied()
    }

    pub fn signed_at(&self, address: u64) -> Option<i64> {
        self.bytes_at(address).first_chunk().map(|&bytes| i32::from_le_bytes(bytes).into())
    }

    /// The word at `address` once the file is loaded at address zero.
    pub fn pointer_at(&self, address: u64) -> Option<u64> {
        let relocated = self.relocated.get_or_init(|| {
            let relative = self
                .dynamic_relocations()
                .filter(|relocation| relocation.r_type(LE, false) == self.abi.relative_relocation);
            relative.map(|relocation| (relocation.r_offset.get(LE), relocation.r_addend.get(LE) as u64)).collect()
        });
        relocated
            .get(&address)
            .copied()
            .or_else(|| self.bytes_at(address).first_chunk().map(|&bytes| u64::from_le_bytes(bytes)))
    }

    pub fn section(&self, name: &str) -> Option<&'a Section> {
        self.sections.section_by_name(LE, name.as_bytes()).map(|(_, section)| section)
    }

    pub fn segment(&self, kind: ProgramType) -> Option<&'a Segment> {
        self.segments.iter().find(|segment| segment.p_type(LE) == kind)
    }

    pub fn dynamic_value(&self, tag: elf::DynamicTag) -> Option<u64> {
        self.dynamic.iter().find(|entry| entry.d_tag.get(LE) == tag).map(|entry| entry.d_val.get(LE))
    }
}
