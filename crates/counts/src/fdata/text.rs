//! The lines of BOLT's text profiles. They stay bytes, as symbols have no encoding.

use super::error::Error;
use hotcold_profile::COUNT_CAP;

/// What is shown of a field that is wrong.
const SHOWN_BYTES: usize = 40;

/// The lines that hold something, trimmed, with their numbers.
pub fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let mut start = 0;
    let ends = memchr::memchr2_iter(b'\n', b'\r', text).filter(|&end| !text[end..].starts_with(b"\r\n"));
    let all = ends.chain([text.len()]);
    let all = all.map(move |end| text[std::mem::replace(&mut start, end + 1)..end].trim_ascii());
    (1..).zip(all).filter(|(_, line)| !line.is_empty())
}

/// The fields of one line. A backslash keeps the next byte in its field.
pub struct Fields<'t> {
    pub line: usize,
    pub rest: &'t [u8],
}

impl<'t> Iterator for Fields<'t> {
    type Item = &'t [u8];

    fn next(&mut self) -> Option<&'t [u8]> {
        let text = self.rest.trim_ascii_start();
        let mut from = 0;
        let end = loop {
            match text.get(from..).and_then(|rest| memchr::memchr3(b' ', b'\t', b'\\', rest)) {
                Some(found) if text[from + found] == b'\\' => from += found + 2,
                Some(found) => break from + found,
                None => break text.len(),
            }
        };
        self.rest = &text[end..];
        (end > 0).then_some(&text[..end])
    }
}

impl<'t> Fields<'t> {
    /// The next field, which `parse` must accept as `what`.
    pub fn expect<T>(&mut self, what: &str, parse: impl FnOnce(&'t [u8]) -> Option<T>) -> Result<T, Error> {
        let field = self.next();
        field.and_then(parse).ok_or_else(|| self.unexpected(what, field))
    }

    pub fn decimal(&mut self) -> Result<u64, Error> {
        // BOLT's instrumentation subtracts, and prints what falls below zero as a huge number.
        let parse = |field| number(field, 10).map(|count| if count >> 63 == 1 { 0 } else { count.min(COUNT_CAP) });
        self.expect("a decimal count", parse)
    }

    pub fn end(mut self) -> Result<(), Error> {
        self.next().map_or(Ok(()), |field| Err(self.unexpected("the end of the line", Some(field))))
    }

    fn unexpected(&self, what: &str, field: Option<&[u8]>) -> Error {
        let found = field.map_or("the end of the line".into(), |field| {
            format!("`{}`", field[..field.len().min(SHOWN_BYTES)].escape_ascii())
        });
        Error::Line(self.line, format!("expected {what}, found {found}"))
    }

    fn location(&mut self) -> Result<Location<'t>, Error> {
        let kind = self.expect("0, 1 or 2", |field| number(field, 10).filter(|&kind| kind <= 2))?;
        let name = self.expect("a name", Some)?;
        Ok(Location { is_symbol: kind > 0, name, offset: self.expect("a hexadecimal offset", hexadecimal)? })
    }
}

fn number(field: &[u8], radix: u32) -> Option<u64> {
    u64::from_str_radix(str::from_utf8(field).ok()?, radix).ok()
}

pub fn hexadecimal(field: &[u8]) -> Option<u64> {
    number(field.strip_prefix(b"0x").or(field.strip_prefix(b"0X")).unwrap_or(field), 16)
}

pub fn escape(name: &[u8], out: &mut Vec<u8>) {
    for &byte in name {
        out.extend(matches!(byte, b' ' | b'\t' | b'\\').then_some(b'\\'));
        // No field can hold the end of a line.
        out.push(if matches!(byte, b'\n' | b'\r') { b'?' } else { byte });
    }
}

pub fn unescape(field: &[u8]) -> Vec<u8> {
    let mut bytes = field.iter().copied();
    std::iter::from_fn(|| bytes.next().map(|byte| if byte == b'\\' { bytes.next().unwrap_or(byte) } else { byte }))
        .collect()
}

/// An offset from a symbol, or in something else that has a name. The name is escaped.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location<'t> {
    pub is_symbol: bool,
    pub name: &'t [u8],
    pub offset: u64,
}

impl Location<'_> {
    pub const UNKNOWN: Self = Self { is_symbol: false, name: b"[unknown]", offset: 0 };
    /// To BOLT this is another file. Its offset is the rank of its target's first run.
    pub const FIRST_RUN: Self = Self { name: b"[first-run]", ..Self::UNKNOWN };

    fn write(self, out: &mut Vec<u8>) {
        out.extend(if self.is_symbol { b"1 " } else { b"0 " });
        out.extend(self.name);
        out.extend(format!(" {:x} ", self.offset).bytes());
    }
}

/// A branch, or without `to`, the samples at one place.
#[derive(Clone, Copy)]
pub struct Record<'t> {
    pub from: Location<'t>,
    pub to: Option<Location<'t>>,
    pub mispredicted: u64,
    pub count: u64,
}

impl Record<'_> {
    pub fn write(&self, out: &mut Vec<u8>) {
        self.from.write(out);
        if let Some(to) = self.to {
            to.write(out);
            out.extend(format!("{} ", self.mispredicted).bytes());
        }
        out.extend(format!("{}\n", self.count).bytes());
    }
}

/// What the lines before the records say.
#[derive(Clone, Copy, Default)]
pub struct Header<'t> {
    /// The names of the events, if the records are samples.
    pub no_branches: Option<&'t [u8]>,
    /// It was sampled on BOLT's output, and translated back.
    pub translated: bool,
}

impl Header<'_> {
    pub fn write(&self, out: &mut Vec<u8>) {
        if let Some(events) = self.no_branches {
            out.extend([b"no_lbr", events, b"\n"].concat());
        }
        if self.translated {
            out.extend(b"boltedcollection\n");
        }
    }
}

/// Hands over each record of a `.fdata` file. Those of memory accesses are left out.
pub fn read<'t>(text: &'t [u8], mut take: impl FnMut(Record<'t>)) -> Result<Header<'t>, Error> {
    let mut header = Header::default();
    for (line, rest) in lines(text) {
        let (mut fields, mut ahead) = (Fields { line, rest }, Fields { line, rest });
        match ahead.next().unwrap_or_default() {
            word if word.eq_ignore_ascii_case(b"no_lbr") => header.no_branches = Some(ahead.rest),
            word if word.eq_ignore_ascii_case(b"boltedcollection") => header.translated = true,
            b"---" => return Err(Error::Yaml),
            b"3" | b"4" | b"5" if ahead.by_ref().count() == 6 => {}
            _ => {
                let from = fields.location()?;
                let (to, mispredicted) = if header.no_branches.is_none() {
                    (Some(fields.location()?), fields.decimal()?)
                } else {
                    (None, 0)
                };
                let count = fields.decimal()?;
                fields.end()?;
                take(Record { from, to, mispredicted, count });
            }
        }
    }
    Ok(header)
}
