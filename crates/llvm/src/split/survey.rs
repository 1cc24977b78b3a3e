//! Readies a function for splitting, and finds its cold blocks.

use hotcold_ir::{Cfg, Function};

use super::pads;
use crate::heat::Heat;
use crate::options::Options;
use crate::report::Report;
use crate::{movable, shim};

/// A function that may be changed, and which of its blocks are cold.
pub struct Survey {
    pub cfg: Cfg,
    pub cold: Vec<bool>,
}

pub fn survey(function: Function, heat: &Heat, options: &Options, report: &mut Report) -> Survey {
    shim::remove_dead_blocks(function);
    let is_fragile = || !options.force && movable::is_interpreter(&Cfg::new(function));
    if options.eh && function.personality().is_some() && !is_fragile() {
        pads::merge_identical(function, report);
    }
    let cfg = Cfg::new(function);
    Survey { cold: heat.cold_blocks(&cfg), cfg }
}
