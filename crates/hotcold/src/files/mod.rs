//! All reading and writing of the user's files, under these rules:
//!
//! - An output never replaces an input, and a file that the user did not name replaces only one
//!   that hotcold wrote (`destination`).
//! - Counts that an earlier profile holds are moved aside rather than lost (`destination`).
//! - A file gets its name only when it is whole (`pending`).
//! - Nobody gains access that the input did not give them (`rights`).
//! - No temporary outlasts hotcold for good, however it ends (`scratch`).
//!
//! `linking` and `opens` only observe files.

mod destination;
mod input;
pub mod linking;
pub mod opens;
mod pending;
mod rights;
mod scratch;

pub use destination::{
    companion_destination, destination, free_name, holds_counts, is_output, is_profile, is_same_file, is_trained_for,
    keep_counts, mark_as_trained_for, note_kept_counts, place_after_failure, profile_destination, remove,
    set_counts_aside,
};
pub use input::{Input, named, read_profile, read_profile_bytes};
pub use pending::Pending;
pub use rights::{have_same_rights, mode_of_data_from};
pub use scratch::{Scratch, act_as_janitor, ensure_programs_run_in};
