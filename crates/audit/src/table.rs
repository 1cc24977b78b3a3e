//! The list of stand-ins, which travels in an environment variable.
//!
//! An entry is the original's stamp and the stand-in's in 16 hexadecimal digits each, the length of
//! the stand-in's path in 4, and that path. The first entry for an original wins.

use core::fmt;

pub const VARIABLE: &str = "HOTCOLD_STAND_INS";

/// Tells a file from any other, and from itself after a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp(u64);

impl Stamp {
    /// `changed` is the file's ctime, in seconds and nanoseconds.
    pub fn new(device: u64, inode: u64, size: u64, changed: [u64; 2]) -> Self {
        let mix = |hash: u64, word: u64| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32);
        Self([device, inode, size, changed[0], changed[1]].into_iter().fold(0, mix))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub original: Stamp,
    pub stand_in: Stamp,
    pub path: &'a [u8],
}

impl Entry<'_> {
    /// The digits that precede the path in the list.
    pub fn header(&self) -> impl fmt::Display {
        fmt::from_fn(|out| write!(out, "{:016x}{:016x}{:04x}", self.original.0, self.stand_in.0, self.path.len()))
    }
}

/// Ends at the first entry that is damaged.
pub fn entries(mut text: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    fn number(text: &mut &[u8], digits: usize) -> Option<u64> {
        let add = |sum: u64, &digit: &u8| Some(sum << 4 | u64::from(char::from(digit).to_digit(16)?));
        text.split_off(..digits)?.iter().try_fold(0, add)
    }
    core::iter::from_fn(move || {
        let (original, stand_in) = (Stamp(number(&mut text, 16)?), Stamp(number(&mut text, 16)?));
        let length = number(&mut text, 4)? as usize;
        Some(Entry { original, stand_in, path: text.split_off(..length)? })
    })
}

#[test]
fn entries_are_read_back_up_to_any_damage() {
    let entry = |inode, path| Entry { original: Stamp::new(1, inode, 3, [4, 5]), stand_in: Stamp(7), path };
    let written = [entry(1, &b"/a b:\n\xff"[..]), entry(2, b"/c")];
    let bytes = |entry: &Entry| [entry.header().to_string().as_bytes(), entry.path].concat();
    let text: Vec<u8> = written.iter().flat_map(bytes).collect();
    assert_eq!(entries(&text).collect::<Vec<_>>(), written);
    assert_eq!(entries(&text[..text.len() - 1]).collect::<Vec<_>>(), written[..1]);
    assert_eq!(entries(b"not a table, though it is as long as an entry").count(), 0);
}
