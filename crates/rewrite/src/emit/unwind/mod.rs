//! The unwind data of new code: how to find a caller's frame, and where an exception lands.

#[cfg(test)]
mod cfi_round_trip;
pub mod eh_frame;
pub mod lsda;
#[cfg(test)]
mod lsda_round_trip;
pub mod sframe;
