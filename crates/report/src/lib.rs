//! What a rewrite changed, as short text, JSON and one HTML page. All three show the same figures.

mod figures;
mod json;
mod map;
mod names;
mod page;
mod text;

use figures::Figure;
use hotcold_rewrite::Summary;
use hotcold_rewrite::heat::{FunctionHeat, Heat};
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
}

impl<'a> Report<'a> {
    pub fn new(file: &'a str, summary: &'a Summary, heat: &'a Heat, inferred: bool) -> Self {
        let mut functions: Vec<_> = heat
            .functions
            .iter()
            .filter(|function| function.instructions > 0 || !function.fragments.is_empty())
            .collect();
        functions.sort_by_key(|function| (Reverse(function.instructions), function.address));
        Self { file, summary, heat, inferred, figures: figures::compare(heat), functions }
    }

    fn share(&self, instructions: u128) -> f64 {
        instructions as f64 / self.summary.executed_instructions.max(1) as f64
    }

    /// What a reader must know about the marks, and about what the figures leave out.
    fn notes(&self) -> Vec<String> {
        let mut notes = vec![match self.inferred {
            true => {
                "~ is an estimate: the profile's counts are inferred, and then carried over to the new code.".into()
            }
            false => "~ is an estimate: the training's counts, carried over to the new code.".to_owned(),
        }];
        let uncounted = self.summary.skipped.iter().filter(|skipped| !skipped.counted);
        let share = self.share(uncounted.map(|skipped| skipped.executed_instructions).sum());
        if share > 0.0 {
            let share = text::percent(share, true);
            notes.push(format!("The figures leave out functions that could not be counted: {share} of execution."));
        }
        notes
    }
}
