//! Small changes to the output's copy of the input.

use crate::emit::fields;
use hotcold_binary::elf::{Dynamic, Elf, LE};
use hotcold_binary::{Error, Result};
use hotcold_ids::{InputAddr, OutputAddr};
use hotcold_isa::Field;
use object::elf::DynamicTag;

pub struct Editor<'e, 'a> {
    pub(super) elf: &'e Elf<'a>,
    pub(super) image: &'e mut [u8],
}

impl Editor<'_, '_> {
    /// It is an error unless one segment of the input has all of these bytes in the file.
    fn bytes_mut(&mut self, address: InputAddr, length: usize) -> Result<&mut [u8]> {
        let offset = self.elf.offset_of(address).filter(|_| length <= self.elf.bytes_at(address).len());
        let bytes = offset.and_then(|offset| self.image.get_mut(offset..offset + length));
        bytes.ok_or_else(|| Error::Internal(format!("the file has no {length} bytes to change at {address:#x}")))
    }

    pub fn put(&mut self, address: InputAddr, bytes: &[u8]) -> Result<()> {
        self.bytes_mut(address, bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    /// Makes a field of the old bytes that begin at `start` lead to `target`.
    pub fn patch(&mut self, start: InputAddr, field: Field, target: OutputAddr) -> Result<()> {
        let bytes = self.bytes_mut(start, field.offset as usize + field.kind.bytes())?;
        fields::patch(field, bytes, start.kept(), target.get())
    }

    pub fn set_dynamic(&mut self, tag: DynamicTag, value: OutputAddr) -> Result<()> {
        for (entry, offset) in self.elf.dynamic.iter().zip((0..).step_by(size_of::<Dynamic>())) {
            if entry.d_tag.get(LE) == tag {
                self.put(self.elf.dynamic_address + offset + 8, &u64::from(value).to_le_bytes())?;
            }
        }
        Ok(())
    }
}
