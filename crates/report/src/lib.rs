//! What a rewrite changed, as short text, JSON and one HTML page. All three show the same figures.

pub mod coverage;
mod figures;
mod json;
mod map;
mod names;
mod page;
mod text;

pub use page::html;

use figures::Figure;
use hotcold_rewrite::heat::{FunctionHeat, Heat};
use hotcold_rewrite::{Address, SkipReason, Skipped, Summary};
use indicatif::HumanCount;
use rustc_hash::FxHashSet;
use std::cmp::Reverse;

pub struct Report<'a> {
    file: &'a str,
    summary: &'a Summary,
    heat: &'a Heat,
    /// The counts were not counted but inferred, so the figures before are estimates too.
    inferred: bool,
    figures: Vec<Figure>,
    /// Those that ran or were copied, the hottest first.
    functions: Vec<&'a FunctionHeat>,
    /// Those that are neither rewritten nor skipped, by address.
    never_ran: Vec<&'a FunctionHeat>,
}

impl<'a> Report<'a> {
    pub fn new(file: &'a str, heat: &'a Heat, inferred: bool) -> Self {
        let summary = &heat.summary;
        let (mut functions, mut never_ran): (Vec<_>, Vec<_>) =
            heat.functions.iter().partition(|function| function.instructions > 0 || !function.fragments.is_empty());
        functions.sort_by_key(|function| (Reverse(function.instructions), function.address));
        let skipped: FxHashSet<Address> = summary.skipped.iter().map(|skipped| skipped.address).collect();
        never_ran.retain(|function| !skipped.contains(&function.address));
        Self { file, summary, heat, inferred, figures: figures::compare(heat), functions, never_ran }
    }

    fn function_at(&self, entry: Address) -> Option<&'a FunctionHeat> {
        let functions = &self.heat.functions;
        functions.binary_search_by_key(&entry, |function| function.address).ok().map(|index| &functions[index])
    }

    fn share(&self, instructions: u128) -> f64 {
        instructions as f64 / self.summary.executed_instructions.max(1) as f64
    }

    /// Whether nothing tells if a skipped function ran.
    fn is_unknown(&self, skipped: &Skipped) -> bool {
        !skipped.counted && skipped.executed_instructions == 0 && self.summary.coverage.samples.is_none()
    }

    /// Samples and another build's counts miss code that does run.
    fn idle_label(&self) -> &'static str {
        if self.inferred { "not seen to run" } else { "never ran" }
    }

    /// What a reader must know about the marks, and about what the figures leave out.
    fn notes(&self) -> Vec<String> {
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
