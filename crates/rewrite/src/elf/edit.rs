//! Small changes to the output's copy of the input.

use super::{Dynamic, Elf, LE};
use crate::Address;
use object::elf::DynamicTag;

pub struct Editor<'e, 'a> {
    pub(super) elf: &'e Elf<'a>,
    pub(super) image: &'e mut [u8],
}

impl Editor<'_, '_> {
    pub fn put(&mut self, address: Address, bytes: &[u8]) {
        if let Some(place) =
            self.elf.offset_of(address).and_then(|offset| self.image.get_mut(offset..offset + bytes.len()))
        {
            place.copy_from_slice(bytes);
        }
    }

    pub fn set_dynamic(&mut self, tag: DynamicTag, value: Address) {
        for (entry, at) in self.elf.dynamic.iter().zip((self.elf.dynamic_address..).step_by(size_of::<Dynamic>())) {
            if entry.d_tag.get(LE) == tag {
                self.put(at + 8, &u64::from(value).to_le_bytes());
            }
        }
    }
}
