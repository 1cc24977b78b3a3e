//! What the user can choose about a rewrite.

use crate::emit::DebugOptions;
use hotcold_binary::Selection;
use hotcold_ids::InputAddr;

#[derive(Clone, Default)]
pub struct Options {
    pub selection: Selection,
    /// Copy the functions that never ran too.
    pub all_functions: bool,
    pub split: SplitOptions,
    pub levers: Levers,
    /// List the blocks of these functions, or of all if there are no names.
    pub print: Option<Vec<String>>,
    /// Samples of the input from another run. They change only what the summary says is covered.
    pub samples: Vec<hotcold_profile::Sample>,
    /// Likewise the sorted entries of the functions that had counters, where the profile's file tells.
    pub instrumented: Option<Vec<InputAddr>>,
    pub debug: DebugOptions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SplitStrategy {
    /// Blocks that never ran go to a cold fragment.
    #[default]
    Profile2,
    /// Two fragments, cut at a random block.
    Random2,
    /// A fragment for every block.
    All,
}

#[derive(Clone, Copy)]
pub struct SplitOptions {
    pub strategy: SplitStrategy,
    pub seed: u64,
    /// A split by the profile must shrink the main fragment by more than so many bytes.
    pub threshold: u32,
    /// Sizes are rounded up to this before they are compared.
    pub alignment: u32,
    /// Functions entered less often are not split.
    pub least_entries: u64,
    /// Whether landing pads, and the calls that reach them, may leave the main fragment.
    pub exceptions: bool,
}

impl Default for SplitOptions {
    fn default() -> Self {
        Self {
            strategy: SplitStrategy::default(),
            seed: 0,
            threshold: 0,
            alignment: 2,
            least_entries: 0,
            exceptions: true,
        }
    }
}

/// The optimizations beyond order and splitting.
#[derive(Clone, Copy)]
pub struct Levers {
    pub redirect: bool,
    pub bypass_plt: bool,
    pub promote_indirect: bool,
    pub promote_cases: bool,
    pub inline: bool,
    pub thread_jumps: bool,
    pub duplicate_tails: bool,
    pub align: bool,
    pub stay: bool,
}

impl Default for Levers {
    fn default() -> Self {
        Self {
            redirect: true,
            bypass_plt: true,
            promote_indirect: true,
            promote_cases: true,
            inline: true,
            thread_jumps: true,
            duplicate_tails: true,
            align: true,
            stay: true,
        }
    }
}
