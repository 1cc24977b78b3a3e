//! What compiled code stands on: memory, stubs, thread-locals and the process around it.

pub mod host;
pub mod memory;
pub mod stubs;
pub mod thread_locals;
