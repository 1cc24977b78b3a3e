//! Prints notes and progress on standard error.

use super::text::one_line;
use indicatif::{ProgressBar, ProgressStyle};
use std::io::{IsTerminal, Write, stderr};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

/// Steps that end sooner are not worth a line in a log.
const LOG_AFTER: Duration = Duration::from_secs(1);

pub fn during<T>(message: &str, work: impl FnOnce() -> T) -> T {
    if stderr().is_terminal() {
        let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let spinner = ProgressBar::new_spinner().with_style(style).with_message(message.to_owned());
        spinner.enable_steady_tick(Duration::from_millis(100));
        let result = work();
        spinner.finish_and_clear();
        return result;
    }
    let (running, ended) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || (ended.recv_timeout(LOG_AFTER) == Err(RecvTimeoutError::Timeout)).then(|| note(message)));
        let result = work();
        drop(running);
        result
    })
}

pub fn note(message: &str) {
    // A closed standard error must not stop the work.
    let _ = writeln!(stderr(), "hotcold: {}", one_line(message));
}

/// Tells a user at a terminal that the command starts, and how to end it if it is a server.
pub fn announce_run(message: &str) {
    if stderr().is_terminal() {
        note(&format!("{message}; if the command is a server, end it with Ctrl-C"));
    }
}
