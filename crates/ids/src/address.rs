//! Virtual addresses as a file's headers give them, before the loader adds a base.

use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::ops::{Add, AddAssign, Range, Sub};

/// Addresses lie below this, so that all code reaches all data with a signed four-byte distance.
pub const ADDRESS_LIMIT: u64 = 1 << 31;

/// The file that an address belongs to.
pub trait Space: Copy + Default + Ord + Hash + Send + Sync + 'static {}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Input;
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Output;

impl Space for Input {}
impl Space for Output {}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address<S>(u32, PhantomData<S>);

/// An address in the file that hotcold was given.
///
/// It cannot stand in for an address of the output, or be compared with one:
///
/// ```compile_fail
/// # use hotcold_ids::{InputAddr, OutputAddr};
/// let _ = InputAddr::new(0x1000) < OutputAddr::new(0x9000);
/// ```
///
/// ```
/// # use hotcold_ids::{InputAddr, OutputAddr};
/// assert!(InputAddr::new(0x1000).kept() < OutputAddr::new(0x9000));
/// ```
pub type InputAddr = Address<Input>;
/// An address in a file that hotcold writes.
pub type OutputAddr = Address<Output>;

impl InputAddr {
    /// Where the output holds these same old bytes. They never move, so the number stays.
    pub const fn kept(self) -> OutputAddr {
        Address::new(self.0)
    }
}

impl OutputAddr {
    /// The reverse of [`InputAddr::kept`]. It means something only for an address outside the new segments.
    pub const fn in_input(self) -> InputAddr {
        Address::new(self.0)
    }
}

impl<S> Address<S> {
    pub const ZERO: Self = Self::new(0);
    pub const MAX: Self = Self::new(u32::MAX);

    pub const fn new(number: u32) -> Self {
        Self(number, PhantomData)
    }

    /// `None` for a number that cannot be an address, as it is not below [`ADDRESS_LIMIT`].
    pub fn checked(number: u64) -> Option<Self> {
        (number < ADDRESS_LIMIT).then_some(Self::new(number as u32))
    }

    pub const fn get(&self) -> u32 {
        self.0
    }

    /// The range of the one byte at this address.
    pub fn byte(self) -> Range<Self> {
        self.spanning(1)
    }

    pub fn spanning(self, bytes: usize) -> Range<Self> {
        Self::new(self.0)..Self::new(self.0 + bytes as u32)
    }

    /// How far this lies after `earlier`, unless it lies before.
    pub fn distance_after(self, earlier: Self) -> Option<u32> {
        self.0.checked_sub(earlier.0)
    }

    pub fn signed_distance_from(self, other: Self) -> i64 {
        i64::from(self.0) - i64::from(other.0)
    }

    pub fn checked_add_signed(self, distance: i32) -> Option<Self> {
        self.0.checked_add_signed(distance).map(Self::new)
    }

    pub fn wrapping_add_signed(self, distance: i32) -> Self {
        Self::new(self.0.wrapping_add_signed(distance))
    }

    pub fn saturating_add(self, bytes: u32) -> Self {
        Self::new(self.0.saturating_add(bytes))
    }

    pub fn saturating_sub(self, bytes: u32) -> Self {
        Self::new(self.0.saturating_sub(bytes))
    }

    pub fn align_up(self, alignment: u32) -> Self {
        Self::new(self.0.next_multiple_of(alignment))
    }

    pub fn align_down(self, alignment: u32) -> Self {
        Self::new(self.0 - self.0 % alignment)
    }

    pub fn is_aligned(self, alignment: u32) -> bool {
        self.0.is_multiple_of(alignment)
    }
}

impl<S> Add<u32> for Address<S> {
    type Output = Self;

    fn add(self, bytes: u32) -> Self {
        Self::new(self.0 + bytes)
    }
}

impl<S> AddAssign<u32> for Address<S> {
    fn add_assign(&mut self, bytes: u32) {
        self.0 += bytes;
    }
}

impl<S> Sub<u32> for Address<S> {
    type Output = Self;

    fn sub(self, bytes: u32) -> Self {
        Self::new(self.0 - bytes)
    }
}

impl<S> Sub for Address<S> {
    type Output = u32;

    fn sub(self, earlier: Self) -> u32 {
        self.0 - earlier.0
    }
}

impl<S> From<Address<S>> for u64 {
    fn from(address: Address<S>) -> Self {
        address.0.into()
    }
}

impl<S> fmt::LowerHex for Address<S> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::LowerHex::fmt(&self.0, out)
    }
}

impl<S> fmt::Debug for Address<S> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:#x}", self.0)
    }
}

/// What a range of numbers can do by itself, for a range of addresses.
pub trait AddressRange<S> {
    /// The number of bytes; zero if the range is reversed.
    fn size(&self) -> usize;

    /// The start, and each address `step` bytes further on.
    fn every(&self, step: usize) -> impl Iterator<Item = Address<S>> + use<Self, S>;
}

impl<S> AddressRange<S> for Range<Address<S>> {
    fn size(&self) -> usize {
        (self.start.0..self.end.0).len()
    }

    fn every(&self, step: usize) -> impl Iterator<Item = Address<S>> + use<S> {
        (self.start.0..self.end.0).step_by(step).map(Address::new)
    }
}
