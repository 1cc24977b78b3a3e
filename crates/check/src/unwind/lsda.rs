//! Reads an LSDA, a function's exception table, as a personality routine would.
//!
//! A header gives the base of the landing pads, and the encodings. Each call site follows as its start,
//! length, landing pad and first action. Actions form linked lists of filters: a positive one numbers a
//! caught type, a negative one a list of the types that may be thrown, and zero is a cleanup. The
//! table of types comes last, and is numbered backward from its end.

use super::digest::digest;
use crate::address::Address;
use crate::file::File;
use gimli::{EndianSlice, LittleEndian, Reader};
use rustc_hash::FxHashMap;
use std::ops::Range;

const OMIT: u8 = 0xff;
const ABSOLUTE: u8 = 0x00;
const UNSIGNED_8: u8 = 0x04;
const UNSIGNED_4: u8 = 0x03;
/// Four signed bytes that count from their own address.
const RELATIVE: u8 = 0x1b;
const INDIRECT: u8 = 0x80;
const LIST_LIMIT: usize = 1 << 16;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Handler<S> {
    /// The exception goes on to the caller.
    #[default]
    PassThrough,
    /// No call site covers the address, which ends the program.
    Terminate,
    /// `action` is a digest of the filters and the types that they name.
    Land { pad: S, action: u64 },
}

impl<S> Handler<S> {
    pub fn pad(self) -> Option<S> {
        if let Self::Land { pad, .. } = self { Some(pad) } else { None }
    }
}

struct Stream<'f, 'a> {
    file: &'f File<'a>,
    at: u64,
}

impl<'a> Stream<'_, 'a> {
    fn take<T>(&mut self, read: impl FnOnce(&mut EndianSlice<'a, LittleEndian>) -> gimli::Result<T>) -> Option<T> {
        let all = self.file.bytes_at(self.at);
        let mut rest = EndianSlice::new(all, LittleEndian);
        let value = read(&mut rest).ok()?;
        self.at += (all.len() - rest.len()) as u64;
        Some(value)
    }

    fn encoded(&mut self, encoding: u8) -> Option<u64> {
        let field = self.at;
        let value = match encoding & 0x0f {
            0x01 => self.take(Reader::read_uleb128)?,
            0x03 => self.take(Reader::read_u32)?.into(),
            0x0b => self.take(Reader::read_i32)? as u64,
            0x00 | 0x04 | 0x0c => self.take(Reader::read_u64)?,
            _ => return None,
        };
        Some(if encoding & 0x70 == 0x10 && value != 0 { value.wrapping_add(field) } else { value })
    }

    /// Reads a LEB128 distance, which counts from its own end, and returns where it leads.
    fn place(&mut self) -> Option<u64> {
        self.take(Reader::read_uleb128)?.checked_add(self.at)
    }
}

/// Whether a new table has a form that all run times read. Several know no base for landing pads.
fn is_usual(file: &File, lsda: u64) -> bool {
    let &[OMIT, types, ..] = file.bytes_at(lsda) else { return false };
    file.is_constant(lsda) && (types == OMIT || types & !INDIRECT == RELATIVE || types == UNSIGNED_4 && file.is_fixed())
}

/// Each address of `code` at which the handler changes. A new table must also be exact in its bounds.
pub fn read<S: Address>(file: &File, lsda: u64, code: Range<u64>, is_new: bool) -> Option<Vec<(S, Handler<S>)>> {
    (!is_new || is_usual(file, lsda)).then_some(())?;
    let mut stream = Stream { file, at: lsda };
    let base_encoding = stream.take(Reader::read_u8)?;
    let pad_base = if base_encoding == OMIT { code.start } else { stream.encoded(base_encoding)? };
    // With basic-block sections, the length of one part's call sites takes in the tables of later parts.
    let is_next_table = |at: u64| {
        let padding = file.bytes_at(at).iter().take(3).take_while(|&&byte| byte == 0).count();
        let mut headers = (at..=at + padding as u64).map(|at| Stream { file, at });
        base_encoding != OMIT
            && headers.any(|mut header| {
                header.take(Reader::read_u8) == Some(base_encoding) && header.encoded(base_encoding) == Some(pad_base)
            })
    };
    let type_encoding = stream.take(Reader::read_u8)?;
    let types = if type_encoding == OMIT { 0 } else { stream.place()? };
    let encoding = stream.take(Reader::read_u8)?;
    // Call sites are plain numbers.
    let actions = stream.place().filter(|_| encoding & 0xf0 == 0)?;

    let type_at = |number: u64| {
        let size = if matches!(type_encoding & 0x0f, 0x03 | 0x0b) { 4 } else { 8 };
        let place = types.checked_sub(number.checked_mul(size)?)?;
        let is_filled_by_loader = file.relocation_at(place).is_some();
        // An entry that holds a type's whole address is copied as an indirect pointer to that entry.
        if matches!(type_encoding, ABSOLUTE | UNSIGNED_8) {
            return Some(if file.pointer_at(place)? == 0 && !is_filled_by_loader {
                0
            } else {
                digest((place, INDIRECT))
            });
        }
        let address = Stream { file, at: place }.encoded(type_encoding).filter(|_| !is_filled_by_loader)?;
        Some(if address == 0 { 0 } else { digest((address, type_encoding & INDIRECT)) })
    };
    let action_at = |action: u64| {
        let mut sum = 1u64;
        let mut next = action.checked_sub(1).and_then(|offset| actions.checked_add(offset));
        for _ in 0..LIST_LIMIT {
            let Some(at) = next else { return Some(sum) };
            let mut record = Stream { file, at };
            let filter = record.take(Reader::read_sleb128)?;
            sum = digest((sum, filter, if filter > 0 { type_at(filter as u64)? } else { 0 }));
            let mut allowed = Stream { file, at: types.wrapping_add(!filter as u64) };
            while filter < 0
                && let number @ 1.. = allowed.take(Reader::read_uleb128)?
            {
                sum = digest((sum, type_at(number)?));
            }
            let field = record.at;
            next = Some(record.take(Reader::read_sleb128)?)
                .filter(|&step| step != 0)
                .map(|step| field.wrapping_add_signed(step));
        }
        None
    };

    let mut known = FxHashMap::default();
    let mut changes = vec![(S::from(code.start), Handler::Terminate)];
    while stream.at < actions && changes[changes.len() - 1].0.get() < code.end && !is_next_table(stream.at) {
        let (start, length, pad) = (stream.encoded(encoding)?, stream.encoded(encoding)?, stream.encoded(encoding)?);
        let (start, action) = (code.start.checked_add(start)?, stream.take(Reader::read_uleb128)?);
        let handler = match pad {
            _ if start < changes[changes.len() - 1].0.get() => return None,
            _ if is_new && (length == 0 || length > code.end.saturating_sub(start)) => return None,
            _ if start >= code.end || length == 0 => Handler::Terminate,
            0 => Handler::PassThrough,
            _ => Handler::Land {
                pad: S::from(pad_base) + pad,
                action: (*known.entry(action).or_insert_with(|| action_at(action)))?,
            },
        };
        changes.extend([(start.into(), handler), (start.saturating_add(length).into(), Handler::Terminate)]);
    }
    (!is_new || stream.at == actions).then_some(changes)
}
