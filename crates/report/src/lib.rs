//! What a rewrite changed, as short text, JSON and one HTML page. All three show the same figures.

pub mod coverage;
mod figures;
pub mod heat;
mod json;
mod map;
mod names;
mod page;
mod report;
mod text;

pub use page::html;
pub use report::Report;
