//! Fills in fields of the output. A value that does not fit is an error, and is never cut short.

use hotcold_binary::{Error, Result};
use hotcold_ids::OutputAddr;
use hotcold_isa::{Field, FixupKind, OutOfReach};

/// Makes a field of `bytes`, which will be loaded at `start`, lead to `target`.
#[inline]
pub fn patch(field: Field, bytes: &mut [u8], start: OutputAddr, target: u32) -> Result<()> {
    field.patch(bytes, start.get(), target).map_err(|cause| out_of_reach(start + field.offset, target, cause))
}

#[cold]
fn out_of_reach(field: OutputAddr, target: u32, cause: OutOfReach) -> Error {
    Error::Internal(format!("the field at {field:#x} cannot lead to {target:#x}: {cause}"))
}

/// Four bytes at `offset` that tell how far their target lies after `origin`.
pub fn distance_from(origin: OutputAddr, offset: u32) -> Field {
    Field { offset, kind: FixupKind::Absolute32, addend: -(origin.get() as i32) }
}

#[test]
fn a_displacement_out_of_range_is_an_error_that_names_the_field() {
    let (field, start) = (Field { offset: 1, kind: FixupKind::Relative8, addend: 0 }, OutputAddr::new(0x9000));
    assert_eq!(patch(field, &mut [0; 2], start, 0x9080), Ok(()));
    let outcome = patch(field, &mut [0; 2], start, 0x9081);
    assert!(matches!(&outcome, Err(Error::Internal(text)) if text.contains("at 0x9001")), "{outcome:?}");
}
