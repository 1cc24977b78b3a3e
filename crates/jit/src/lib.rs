//! A lazy JIT for LLVM IR that compiles what is about to be called, in a process of its own.
//!
//! ```
//! use hotcold_jit::{Input, Jit, Options};
//!
//! let text = "define i32 @twice(i32 %n) { %r = add i32 %n, %n  ret i32 %r }";
//! let input = Input { name: "twice.ll".into(), bytes: text.into() };
//! // SAFETY: the module is harmless, and the signature is that of `twice`.
//! let (jit, twice): (_, extern "C" fn(i32) -> i32) = unsafe {
//!     let jit = Jit::new(vec![input], Options::default())?;
//!     let twice = std::mem::transmute(jit.address("twice")?);
//!     (jit, twice)
//! };
//! assert_eq!(twice(21), 42);
//! assert_eq!(jit.report().stats.run, 1);
//! # Ok::<(), hotcold_jit::Error>(())
//! ```

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("hotcold-jit needs x86-64 Linux with glibc");

mod assembly;
mod cache;
mod channel;
mod command;
mod compiler;
mod error;
mod files;
mod host;
mod image;
mod input;
mod ir;
mod launch;
mod libraries;
mod link;
mod options;
mod outputs;
mod program;
#[allow(dead_code, reason = "the runtime reads what the compiler only writes")]
mod protocol;
mod record;
mod report;
// build.rs compiles it on its own. It is named here so that clippy and rustfmt see it.
#[cfg(clippy)]
#[allow(dead_code)]
mod runtime;
mod server;
mod sys;

pub use cache::Cache;
pub use command::{execute, serve_image};
pub use error::{Error, Result};
pub use host::Jit;
pub use input::Input;
pub use options::{Options, Speculation};
pub use outputs::Outputs;
pub use protocol::SERVE_ARGUMENT;
pub use record::read as read_record;
pub use report::{Report, Stats};
