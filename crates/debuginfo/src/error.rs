//! Why some debug information cannot be used.

pub type Result<T> = std::result::Result<T, Damage>;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Damage {
    #[error(transparent)]
    Dwarf(#[from] gimli::Error),
    #[error("a section would pass 4 GiB")]
    TooLarge,
    #[error("{0}")]
    Other(&'static str),
}
