//! The socket over which the command or a host program talks to the compiler's process. Compiled
//! code does not use it.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The compiler speaks first, with the path of the image if that has a file, or with an error.
pub type Greeting = crate::error::Result<Option<std::ffi::OsString>>;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered with the image's bytes.
    Image,
    /// Answered with a [`crate::Report`].
    Report,
    Retire,
}

/// Each method gives `None` if the other side is gone.
pub struct Channel(pub UnixStream);

impl Channel {
    pub fn send_bytes(&mut self, bytes: &[u8]) -> Option<()> {
        self.0.write_all(&bytes.len().to_le_bytes()).and_then(|()| self.0.write_all(bytes)).ok()
    }

    pub fn receive_bytes(&mut self) -> Option<Vec<u8>> {
        let mut length = [0; 8];
        self.0.read_exact(&mut length).ok()?;
        let mut bytes = vec![0; usize::from_le_bytes(length)];
        self.0.read_exact(&mut bytes).ok().map(|()| bytes)
    }

    pub fn send(&mut self, message: &impl Serialize) -> Option<()> {
        self.send_bytes(&postcard::to_stdvec(message).ok()?)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Option<T> {
        postcard::from_bytes(&self.receive_bytes()?).ok()
    }
}
