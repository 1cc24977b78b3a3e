//! Takes a file through both transformations and the checker.

use hotcold_binary::Selection;
use hotcold_rewrite::{Options, instrument, optimize};

pub fn run(file: &[u8]) {
    let Ok(instrumented) = instrument(file, b"profile", &Selection::default()) else { return };
    let optimized = optimize(file, None, &Options { all_functions: true, ..Options::default() });
    for image in [instrumented.image].into_iter().chain(optimized.map(|optimized| optimized.image)) {
        let _ = hotcold_check::check(file, &image);
    }
}
