//! The `hotcold` command. Its folders are layers, and each uses only those above it in this list:
//!
//! | Folder | Job |
//! | --- | --- |
//! | `ui` | Prints results, notes and progress. |
//! | `files` | Reads and writes the user's files without losing or leaking any. |
//! | `process` | Starts the user's command, feeds it, and waits for it. |
//! | `stand_in` | Gives that command one file in place of another. |
//! | `profiles` | Reads profiles of every kind, and saves them. |
//! | `rewriting` | Calls the rewriter and the checker, and writes their results. |
//! | `training` | Instruments files, runs a command on them, and collects the counts. |
//! | `sets` | Keeps a folder of optimized files. |
//! | `discover`, `compare`, `cargo`, `bolt` | Do the work of the larger subcommands. |
//! | `cli` | Parses the command line, and runs a subcommand. |

mod bolt;
mod cargo;
mod cli;
mod compare;
mod discover;
mod files;
mod process;
mod profiles;
mod rewriting;
mod sets;
mod stand_in;
mod training;
mod ui;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    if files::act_as_janitor() {
        return ExitCode::SUCCESS;
    }
    match cli::main() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            ui::progress::note(&format!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}
