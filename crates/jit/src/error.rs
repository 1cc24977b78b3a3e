use std::path::PathBuf;

/// Why a program cannot be loaded, or cannot go on.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: String },
    #[error("cannot write {path}: {cause}")]
    Unwritable { path: String, cause: String },
    #[error("{module} is not valid LLVM IR: {cause}")]
    InvalidIr { module: String, cause: String },
    #[error("{module} is for {triple}, but only 64-bit x86-64 Linux is supported")]
    WrongTarget { module: String, triple: String },
    #[error("cannot link {module}: {cause}")]
    Link { module: String, cause: String },
    #[error("cannot load a library: {0}")]
    Library(String),
    #[error("`{user}` needs the symbol `{symbol}`, which no module or library defines")]
    MissingSymbol { symbol: String, user: String },
    #[error("{module} does not define `{name}`")]
    NotDefined { module: String, name: String },
    #[error("cannot compile `{name}`: {cause}")]
    Compile { name: String, cause: String },
    #[error("{0}")]
    System(String),
}

/// Makes the error for a system call that failed to do `what`.
pub(crate) fn cannot(what: &str) -> impl Fn(std::io::Error) -> Error {
    move |cause| Error::System(format!("cannot {what}: {cause}"))
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
