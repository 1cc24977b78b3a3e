//! Reads a function's exception table (LSDA), in the layout that GCC, LLVM and Rust share:
//!
//! ```text
//! header | call sites | action records | ... type 2, type 1 | exception specifications
//! ```
//!
//! A call site names a landing pad and a chain of actions. A positive filter in an action is the
//! number of a type, and the landing pad compares against that number, so numbers must not change.

use super::eh_frame::{Bytes, Pointer, width};
use crate::elf::Elf;
use crate::elf::relocations::DynamicRelocations;
use gimli::{DwEhPe, LittleEndian, Reader};
use hotcold_ids::{AddressRange, InputAddr};
use rustc_hash::FxHashMap;
use std::ops::Range;

type Failure = &'static str;
const MALFORMED: Failure = "its exception table has an unknown layout";
const CHAIN_LIMIT: usize = 1024;
const TYPE_LIMIT: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handler {
    pub pad: Option<InputAddr>,
    /// An index into [`Lsda::actions`]; none for a pure cleanup.
    pub action: Option<u32>,
}

#[derive(Debug)]
pub struct Lsda<'a> {
    pub handlers: Vec<Handler>,
    /// Chains of filters.
    pub actions: Vec<Vec<i64>>,
    /// By number less one: unused, or a type, where a null address catches everything.
    pub types: Vec<Option<Pointer>>,
    pub specifications: &'a [u8],
    /// Some personality routines read only the encodings that their own compiler writes, so copies keep them.
    pub site_encoding: DwEhPe,
    pub has_absolute_types: bool,
}

/// The file that a table is read from.
#[derive(Clone, Copy)]
pub struct Source<'s, 'a> {
    pub elf: &'s Elf<'a>,
    pub relocations: &'s DynamicRelocations,
}

impl Default for Lsda<'_> {
    fn default() -> Self {
        Self {
            handlers: vec![Handler { pad: None, action: None }],
            actions: Vec::new(),
            types: Vec::new(),
            specifications: &[],
            site_encoding: gimli::DW_EH_PE_uleb128,
            has_absolute_types: false,
        }
    }
}

#[derive(Clone, Copy)]
struct Cursor<'a> {
    rest: Bytes<'a>,
    end: u64,
}

impl<'a> Cursor<'a> {
    fn at(elf: &Elf<'a>, address: u64) -> Option<Self> {
        let bytes = elf.bytes_at(InputAddr::checked(address)?);
        Some(Self { rest: Bytes::new(bytes, LittleEndian), end: address + bytes.len() as u64 })
    }

    fn address(&self) -> u64 {
        self.end - self.rest.len() as u64
    }

    fn encoding(&mut self) -> Option<DwEhPe> {
        self.rest.read_u8().ok().map(DwEhPe)
    }

    fn unsigned(&mut self) -> Option<u64> {
        self.rest.read_uleb128().ok()
    }

    fn number(&mut self, encoding: DwEhPe) -> Option<u64> {
        match encoding.format() {
            gimli::DW_EH_PE_uleb128 => self.unsigned(),
            gimli::DW_EH_PE_udata4 => self.rest.read_u32().ok().map(u64::from),
            gimli::DW_EH_PE_sdata4 => self.rest.read_i32().ok().map(|value| value as u64),
            _ => width(encoding).and_then(|_| self.rest.read_u64().ok()),
        }
    }

    /// Whether a header with this base for landing pads follows, perhaps after padding.
    fn is_at_header(&self, elf: &Elf, pad_base: InputAddr) -> bool {
        let base_at = |address| {
            let mut next = Cursor::at(elf, address)?;
            let encoding = next.encoding()?;
            next.pointer(encoding, elf).map(|base| base.address)
        };
        let padding = self.rest.iter().take(3).take_while(|&&byte| byte == 0).count();
        (0..=padding as u64).any(|skipped| base_at(self.address() + skipped) == Some(pad_base))
    }

    fn pointer(&mut self, encoding: DwEhPe, elf: &Elf) -> Option<Pointer> {
        let place = self.address();
        let address = match (self.number(encoding)?, encoding.application()) {
            (0, gimli::DW_EH_PE_pcrel) => 0,
            (value, gimli::DW_EH_PE_pcrel) => place.wrapping_add(value),
            (value, gimli::DW_EH_PE_absptr) if !elf.position_independent => value,
            _ => return None,
        };
        Some(Pointer { address: InputAddr::checked(address)?, indirect: encoding.is_indirect() })
    }
}

/// Whether the table's landing pads count from the start of its own code, and so lie within that.
pub fn starts_without_base(elf: &Elf, table: InputAddr) -> bool {
    elf.read(table) == Some([gimli::DW_EH_PE_omit.0])
}

#[derive(Clone, Copy)]
struct Types {
    encoding: DwEhPe,
    base: u64,
}

impl<'a> Lsda<'a> {
    /// The handler that lets an exception pass, as code without a table does.
    pub const PASS_THROUGH: u32 = 0;

    /// Adds the table at `address`, and appends to `spans` where in `code` the handler changes.
    pub fn read(
        &mut self,
        source: Source<'_, 'a>,
        address: InputAddr,
        code: Range<InputAddr>,
        spans: &mut Vec<(InputAddr, Option<u32>)>,
    ) -> Result<(), Failure> {
        self.try_read(source, address, code, spans).ok_or(MALFORMED)
    }

    fn try_read(
        &mut self,
        source: Source<'_, 'a>,
        address: InputAddr,
        code: Range<InputAddr>,
        spans: &mut Vec<(InputAddr, Option<u32>)>,
    ) -> Option<()> {
        let elf = source.elf;
        let mut cursor = Cursor::at(elf, address.into())?;
        let pad_base = match cursor.encoding()? {
            gimli::DW_EH_PE_omit => code.start,
            encoding => cursor.pointer(encoding, elf).filter(|base| !base.indirect)?.address,
        };
        let has_own_base = !starts_without_base(elf, address);
        let types = match cursor.encoding()? {
            gimli::DW_EH_PE_omit => None,
            encoding => Some(Types { encoding, base: cursor.unsigned()?.checked_add(cursor.address())? }),
        };
        let encoding = cursor.encoding().filter(|encoding| encoding.0 == encoding.format().0)?;
        self.site_encoding = encoding;
        let actions_start = cursor.unsigned()?.checked_add(cursor.address())?;

        let mut actions = FxHashMap::default();
        let mut handlers = FxHashMap::default();
        let mut covered = 0;
        spans.push((code.start, None));
        while cursor.address() < actions_start && covered < code.size() as u64 {
            // With basic-block sections the tables of a function's parts follow one another, each with a
            // length that takes in the later ones. The next header ends this one's call sites.
            if has_own_base && cursor.is_at_header(elf, pad_base) {
                break;
            }
            let (start, length, pad) = (cursor.number(encoding)?, cursor.number(encoding)?, cursor.number(encoding)?);
            let action = cursor.unsigned()?;
            if start < covered {
                return None;
            }
            covered = start.saturating_add(length).min(code.size() as u64);
            if start >= covered {
                continue;
            }
            let mut handler = Handler { pad: None, action: None };
            if pad != 0 {
                handler.pad =
                    Some(InputAddr::checked(pad.wrapping_add(pad_base.into())).filter(|pad| elf.code.contains(pad))?);
                if action != 0 && !actions.contains_key(&action) {
                    let chain = self.read_chain(source, actions_start.checked_add(action - 1)?, types)?;
                    actions.insert(action, self.actions.len() as u32);
                    self.actions.push(chain);
                }
                handler.action = actions.get(&action).copied();
            }
            let index = *handlers.entry(handler).or_insert_with(|| {
                self.handlers.push(handler);
                self.handlers.len() as u32 - 1
            });
            spans.extend([(code.start + start as u32, Some(index)), (code.start + covered as u32, None)]);
        }
        Some(())
    }

    fn read_chain(&mut self, source: Source<'_, 'a>, mut address: u64, types: Option<Types>) -> Option<Vec<i64>> {
        let mut chain = Vec::new();
        while chain.len() < CHAIN_LIMIT {
            let mut cursor = Cursor::at(source.elf, address)?;
            let filter = cursor.rest.read_sleb128().ok()?;
            match filter {
                0 => {}
                1.. => self.read_type(source, types?, filter as u64)?,
                _ => self.read_specification(source, types?, !filter as u64)?,
            }
            chain.push(filter);
            match (cursor.address(), cursor.rest.read_sleb128().ok()?) {
                (_, 0) => return Some(chain),
                (place, step) => address = place.wrapping_add_signed(step),
            }
        }
        None
    }

    fn read_type(&mut self, source: Source<'_, 'a>, types: Types, number: u64) -> Option<()> {
        if number > TYPE_LIMIT {
            return None;
        }
        let place = types.base.checked_sub(number * u64::from(width(types.encoding)?))?;
        let mut field = Cursor::at(source.elf, place)?;
        let is_filled_by_loader = source.relocations.changes(InputAddr::new(place as u32));
        let pointer = match types.encoding {
            // The copy reads a whole address from its old place, since the loader may fill it in.
            gimli::DW_EH_PE_absptr | gimli::DW_EH_PE_udata8 => {
                let is_type = field.number(types.encoding)? != 0 || is_filled_by_loader;
                Pointer {
                    address: if is_type { InputAddr::new(place as u32) } else { InputAddr::ZERO },
                    indirect: true,
                }
            }
            _ if is_filled_by_loader => return None,
            encoding => field.pointer(encoding, source.elf)?,
        };
        self.has_absolute_types = types.encoding == gimli::DW_EH_PE_udata4;
        // All parts of a function share one table, with one encoding.
        if self.types.iter().flatten().next().is_some_and(|other| other.indirect != pointer.indirect) {
            return None;
        }
        self.types.resize(self.types.len().max(number as usize), None);
        (*self.types[number as usize - 1].get_or_insert(pointer) == pointer).then_some(())
    }

    fn read_specification(&mut self, source: Source<'_, 'a>, types: Types, offset: u64) -> Option<()> {
        let all = Cursor::at(source.elf, types.base)?;
        let mut cursor = Cursor::at(source.elf, types.base.checked_add(offset).filter(|_| offset < TYPE_LIMIT)?)?;
        while let number @ 1.. = cursor.unsigned().filter(|_| cursor.address() - types.base < TYPE_LIMIT)? {
            self.read_type(source, types, number)?;
        }
        let needed = all.rest.slice().get(..(cursor.address() - types.base) as usize)?;
        if needed.starts_with(self.specifications) {
            self.specifications = needed;
        }
        self.specifications.starts_with(needed).then_some(())
    }
}
