//! What the text, the JSON and the page are all made from.

use crate::coverage;
use crate::figures::{self, Figure};
use crate::heat::{FunctionHeat, Heat};
use hotcold_binary::SkipReason;
use hotcold_counts::{Skipped, Summary};
use hotcold_ids::InputAddr;
use indicatif::HumanCount;
use rustc_hash::FxHashSet;
use std::cmp::Reverse;

pub struct Report<'a> {
    pub(crate) file: &'a str,
    pub(crate) summary: &'a Summary,
    pub(crate) heat: &'a Heat,
    /// The counts were not counted but inferred, so the figures before are estimates too.
    pub(crate) inferred: bool,
    pub(crate) figures: Vec<Figure>,
    /// Those that ran or were copied, the hottest first.
    pub(crate) functions: Vec<&'a FunctionHeat>,
    /// Those that are neither rewritten nor skipped, by address.
    pub(crate) never_ran: Vec<&'a FunctionHeat>,
}

impl<'a> Report<'a> {
    pub fn new(file: &'a str, heat: &'a Heat, inferred: bool) -> Self {
        let summary = &heat.summary;
        let (mut functions, mut never_ran): (Vec<_>, Vec<_>) =
            heat.functions.iter().partition(|function| function.instructions > 0 || !function.fragments.is_empty());
        functions.sort_by_key(|function| (Reverse(function.instructions), function.address));
        let skipped: FxHashSet<InputAddr> = summary.skipped.iter().map(|skipped| skipped.address).collect();
        never_ran.retain(|function| !skipped.contains(&function.address));
        Self { file, summary, heat, inferred, figures: figures::compare(heat), functions, never_ran }
    }

    pub(crate) fn function_at(&self, entry: InputAddr) -> Option<&'a FunctionHeat> {
        let functions = &self.heat.functions;
        functions.binary_search_by_key(&entry, |function| function.address).ok().map(|index| &functions[index])
    }

    pub(crate) fn share(&self, instructions: u128) -> f64 {
        instructions as f64 / self.summary.executed_instructions.max(1) as f64
    }

    /// Whether nothing tells if a skipped function ran.
    pub(crate) fn is_unknown(&self, skipped: &Skipped) -> bool {
        !skipped.counted && skipped.executed_instructions == 0 && self.summary.coverage.samples.is_none()
    }

    /// Samples and another build's counts miss code that does run.
    pub(crate) fn idle_label(&self) -> &'static str {
        if self.inferred { "not seen to run" } else { "never ran" }
    }

    /// What a reader must know about the marks, and about what the figures leave out.
    pub(crate) fn notes(&self) -> Vec<String> {
        let mut notes = vec![match self.inferred {
            true => {
                "~ is an estimate: the profile's counts are inferred, and then carried over to the new code.".into()
            }
            false => "~ is an estimate: the training's counts, carried over to the new code.".to_owned(),
        }];
        notes.extend(coverage::caveat(self.summary));
        if coverage::blind_spots(&self.summary.coverage).is_some() {
            notes.push("The figures before and after leave out the code that could not be counted.".into());
        }
        let tiny = self.summary.skipped.iter().filter(|skipped| skipped.reason == SkipReason::NoRoom).count();
        if tiny > 0 {
            notes.push(format!(
                "Skipped besides, as too short to count calls through pointers: {}.",
                HumanCount(tiny as u64)
            ));
        }
        notes
    }
}
