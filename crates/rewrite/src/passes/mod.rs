//! The passes that change the blocks of a copy. Each takes a body and leaves a whole one, so they can run in any
//! number and order, but for what each says that it needs.

mod context;
mod inline;
mod plt;
mod promote;
mod tables;
mod thread;

pub use context::{Context, Tally};
pub use inline::inline;
pub use plt::bypass_plt;
pub use promote::promote_calls;
pub use tables::{copy_tables, promote_cases, read_copied_tables};
pub use thread::thread_jumps;
