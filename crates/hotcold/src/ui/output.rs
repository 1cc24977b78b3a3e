//! Prints results on standard output, as text or as JSON.

use anyhow::{Context, Result};
use serde::Serialize;
use std::io::{self, Write};

/// How results are printed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    /// Standard output holds one JSON object. Everything else goes to standard error.
    Json,
}

impl Format {
    /// Prints a subcommand's result. Only the form that is needed gets made.
    pub fn print<T: Serialize>(self, json: impl FnOnce() -> T, text: impl FnOnce() -> String) -> Result<()> {
        print(&match self {
            Self::Text => text(),
            // Going through a `Value` sorts the keys.
            Self::Json => format!("{}\n", serde_json::to_value(json())?),
        })
    }

    /// Prints the disassembly that `--print-split` asks for.
    pub fn print_listing(self, listing: &str) -> Result<()> {
        match self {
            Self::Text => print(listing),
            Self::Json => io::stderr().write_all(listing.as_bytes()).context("standard error"),
        }
    }
}

/// A reader that has gone away, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("standard output"),
        _ => Ok(()),
    }
}
