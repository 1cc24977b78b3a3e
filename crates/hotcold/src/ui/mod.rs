//! Everything that hotcold prints: results, notes and progress.

pub mod output;
pub mod progress;
pub mod summary;
pub mod summary_json;
pub mod text;
