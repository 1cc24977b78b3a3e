//! Catches the signals that would end hotcold, and passes them on to the user's command while waiting for it.

use super::inherited::{is_ignored, unblock_sigchld};
use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, getpgrp, kill_process};
use signal_hook::consts::signal::*;
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;
use std::os::unix::net::UnixStream;
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Succeeded,
    /// Ended by Ctrl-C, which is the normal end of a server's training.
    Interrupted,
    Failed(ExitStatus),
    /// hotcold got another signal that asks it to end.
    Terminated,
}

impl Ending {
    pub fn of(status: ExitStatus) -> Self {
        if status.success() { Self::Succeeded } else { Self::Failed(status) }
    }

    /// Like `fault`, for a command that may not have been started or waited for.
    pub fn fault_of(ending: &Result<Self>) -> Option<String> {
        ending.as_ref().map_or_else(|error| Some(format!("{error:#}")), |ending| ending.fault())
    }

    /// Why the run should not be used to optimize, if there is a reason.
    pub fn fault(self) -> Option<String> {
        match self {
            Self::Failed(status) => Some(format!("the command failed ({status})")),
            Self::Terminated => Some("the training was terminated".into()),
            Self::Succeeded | Self::Interrupted => None,
        }
    }
}

/// The signals from outside that would end hotcold. One that is ignored, as `SIGHUP` is under `nohup`, stays so.
pub fn ending_signals() -> Vec<i32> {
    let usual = [SIGHUP, SIGQUIT, SIGABRT, SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGXCPU, SIGXFSZ];
    let rare = [libc::SIGIO, libc::SIGPWR, libc::SIGSTKFLT].into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
    usual.into_iter().chain(rare).filter(|&signal| !is_ignored(signal)).chain([SIGINT, SIGTERM]).collect()
}

/// Catches the `ending_signals` for as long as it lives, so that hotcold can save its counts and clean up.
/// Afterwards they have their default effect again. A process may create only one.
pub struct SignalGuard {
    signals: SignalDelivery<UnixStream, SignalOnly>,
    is_over: Arc<AtomicBool>,
}

impl SignalGuard {
    pub fn new() -> Result<Self> {
        let is_over = Arc::new(AtomicBool::new(false));
        let ending = ending_signals();
        for &signal in &ending {
            // The library can repeat the default action only of the signals that all Unix systems treat alike.
            match signal_hook::low_level::signal_name(signal).filter(|_| signal != libc::SIGIO) {
                Some(_) => signal_hook::flag::register_conditional_default(signal, is_over.clone())?,
                None => signal_hook::flag::register_conditional_shutdown(signal, 128 + signal, is_over.clone())?,
            };
        }
        unblock_sigchld();
        let (read, write) = UnixStream::pair()?;
        Ok(Self {
            signals: SignalDelivery::with_pipe(read, write, SignalOnly, [ending, vec![SIGCHLD]].concat())?,
            is_over,
        })
    }

    /// Fails if a signal came while no command ran.
    pub fn ensure_no_signal(&mut self) -> Result<()> {
        if self.signals.pending().any(|signal| signal != SIGCHLD) {
            bail!("stopped by a signal");
        }
        Ok(())
    }

    /// Waits until `running` returns no processes, and meanwhile forwards signals to them. `running` is
    /// called whenever a child changes state, and after each `period`. Returns the ending that a signal
    /// caused, if one did.
    pub fn until_gone(
        &mut self,
        period: Option<Duration>,
        mut running: impl FnMut() -> Result<Vec<Pid>>,
    ) -> Result<Option<Ending>> {
        let period = period.map(Timespec::try_from).transpose()?;
        let mut ending = None;
        loop {
            let processes = running()?;
            if !processes.is_empty() {
                // `EINTR` is no error here: a signal is what the call waits for.
                let _ = poll(&mut [PollFd::new(self.signals.get_read(), PollFlags::IN)], period.as_ref());
            }
            for signal in self.signals.pending() {
                let (cause, signal) = match signal {
                    SIGINT => (Ending::Interrupted, Signal::INT),
                    SIGCHLD => continue,
                    _ => (Ending::Terminated, Signal::TERM),
                };
                // Ctrl-C does not make a success of a run that was terminated before.
                if ending != Some(Ending::Terminated) {
                    ending = Some(cause);
                }
                // A terminal has sent Ctrl-C to the command already.
                if signal == Signal::TERM || !is_in_foreground() {
                    for &process in &processes {
                        kill_process(process, signal).context("cannot signal the command")?;
                    }
                }
            }
            if processes.is_empty() {
                return Ok(ending);
            }
        }
    }

    pub fn wait(&mut self, mut child: Child) -> Result<Ending> {
        let forced = self.until_gone(None, || {
            let status = child.try_wait().context("cannot wait for the command")?;
            Ok(Vec::from_iter(status.is_none().then(|| Pid::from_child(&child))))
        })?;
        Ok(forced.unwrap_or(Ending::of(child.wait()?)))
    }
}

impl Drop for SignalGuard {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::SeqCst);
    }
}

fn is_in_foreground() -> bool {
    std::fs::File::open("/dev/tty").is_ok_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(getpgrp()))
}
