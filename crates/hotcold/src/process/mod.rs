//! Starts the user's command, feeds it, and waits for it.

mod inherited;
pub mod launch;
pub mod reap;
pub mod signals;
pub mod stdin;
pub mod sysctl;
