//! What `hotcold cargo` and its wrapper around `rustc` tell each other.

/// A variable with the user's own wrapper, or empty. Where it is set, `cargo-hotcold` is a wrapper.
pub const INNER_WRAPPER: &str = "HOTCOLD_INNER_WRAPPER";
/// A variable with the plugin's path.
pub const PLUGIN: &str = "HOTCOLD_CARGO_PLUGIN";
/// A symbol in the programs that the user wanted stripped.
pub const STRIP_MARK: &str = "hotcold_strip_when_optimized";
