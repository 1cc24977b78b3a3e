//! A pair of an original and the file that takes its place.

use std::path::Path;

#[derive(Clone, Copy)]
pub struct Swap<'a> {
    pub original: &'a Path,
    pub stand_in: &'a Path,
}
