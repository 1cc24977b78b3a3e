//! Fields in code and data that wait for an address.

use std::ops::RangeInclusive;

/// How a field holds its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FixupKind {
    /// A distance from the field itself, in one signed byte.
    Relative8,
    /// The same in four.
    Relative32,
    /// Four signed bytes.
    Absolute32,
    /// Four bytes that stand for no number.
    Bytes32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{value:#x} does not fit a field of the kind {kind:?}")]
pub struct OutOfReach {
    pub kind: FixupKind,
    pub value: i64,
}

impl FixupKind {
    pub fn bytes(self) -> usize {
        if self == Self::Relative8 { 1 } else { 4 }
    }

    /// The values that the field can hold.
    pub fn reach(self) -> RangeInclusive<i64> {
        match self {
            Self::Relative8 => i8::MIN.into()..=i8::MAX.into(),
            Self::Relative32 | Self::Absolute32 => i32::MIN.into()..=i32::MAX.into(),
            Self::Bytes32 => 0..=u32::MAX.into(),
        }
    }
}

/// Where and how some bytes hold a target's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    pub offset: u32,
    pub kind: FixupKind,
    /// Is added to the target's address.
    pub addend: i32,
}

impl Field {
    /// The same field, where its bytes come `distance` later.
    pub fn moved(self, distance: u32) -> Self {
        Self { offset: self.offset + distance, ..self }
    }

    /// What the field has to hold to lead to `target`, if its bytes begin at `start`.
    fn value(self, start: u32, target: u32) -> i64 {
        let is_relative = matches!(self.kind, FixupKind::Relative8 | FixupKind::Relative32);
        let origin = if is_relative { i64::from(start) + i64::from(self.offset) } else { 0 };
        i64::from(target) + i64::from(self.addend) - origin
    }

    pub fn reaches(self, start: u32, target: u32) -> bool {
        self.kind.reach().contains(&self.value(start, target))
    }

    /// Fills the field in. `bytes` begin at `start`, which counts from the same place as `target`.
    #[inline]
    pub fn patch(self, bytes: &mut [u8], start: u32, target: u32) -> Result<(), OutOfReach> {
        let (kind, value) = (self.kind, self.value(start, target));
        if !kind.reach().contains(&value) {
            return Err(OutOfReach { kind, value });
        }
        let field = &mut bytes[self.offset as usize..];
        match kind {
            FixupKind::Relative8 => field[0] = value as u8,
            _ => field[..4].copy_from_slice(&(value as u32).to_le_bytes()),
        }
        Ok(())
    }
}

/// A field, and what it is to lead to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fixup<T> {
    pub field: Field,
    pub target: T,
}

/// Bytes that are being written, with the fields in them that are still empty.
pub struct Code<T> {
    pub bytes: Vec<u8>,
    pub fixups: Vec<Fixup<T>>,
}

impl<T> Default for Code<T> {
    fn default() -> Self {
        Self { bytes: Vec::new(), fixups: Vec::new() }
    }
}

impl<T> Code<T> {
    pub fn position(&self) -> u32 {
        self.bytes.len() as u32
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.fixups.clear();
    }

    /// Appends an empty field.
    #[inline]
    pub fn field(&mut self, kind: FixupKind, target: T, addend: i32) {
        self.fixups.push(Fixup { field: Field { offset: self.position(), kind, addend }, target });
        self.bytes.extend_from_slice(&[0; 4][..kind.bytes()]);
    }
}

#[test]
fn a_value_beyond_the_reach_is_an_error_and_writes_nothing() {
    let (mut bytes, short) = ([0; 5], Field { offset: 1, kind: FixupKind::Relative8, addend: -1 });
    assert_eq!((short.patch(&mut bytes, 1000, 1129), bytes[1]), (Ok(()), 127));
    assert_eq!((short.patch(&mut bytes, 1000, 874), bytes[1]), (Ok(()), 0x80));
    for (field, target) in [(short, 1130), (short, 873), (Field { kind: FixupKind::Relative32, ..short }, u32::MAX)] {
        assert!(field.patch(&mut bytes, 1000, target).is_err());
        assert_eq!(bytes, [0, 0x80, 0, 0, 0]);
    }
}
