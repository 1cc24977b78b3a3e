//! Reading and changing IR.

pub mod calls;
pub mod constant;
pub mod extract;
pub mod resume;
pub mod source;
