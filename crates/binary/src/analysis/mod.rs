//! One look at the whole file: where its functions are, everything that refers to them, and which of them care
//! where they are. `survey.rs` takes the steps in order.

mod binary;
mod data;
pub(crate) mod flags;
mod hazards;
pub mod inspect;
mod landmarks;
mod parts;
pub(crate) mod personality;
mod pointer_use;
mod reference;
mod refusals;
mod regions;
mod scan;
mod survey;
mod text_bounds;

pub use binary::Binary;
pub(crate) use reference::is_text_or_mask;
pub use reference::{Reference, ReferenceKind};
pub use regions::{Region, RegionId, Regions};
pub use scan::Facts;
