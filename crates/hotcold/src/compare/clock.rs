//! Finds out whether the command's time can show a gain at all.
//!
//! A load test that runs for ten seconds takes ten seconds on every file. What gives it away is
//! that it takes no longer when it gets a smaller share of the processors.

use super::interval::Speedup;
use super::timing::{Method, Times};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// A run of fewer seconds is mostly the starting of processes, and is not tested.
const SHORTEST: f64 = 0.05;
/// A speed-up counts as none if it is within `SLIGHT` of 1, or within `NOISE` and not significant. Start-up
/// alone can cause that much.
const SLIGHT: f64 = 0.03;
const NOISE: f64 = 0.1;
/// A run only waits if it is busy for less than `LEAST_BUSY` of its time. Its orphans matter if they use
/// more than `MOST_UNWAITED` of that time.
const LEAST_BUSY: f64 = 0.05;
const MOST_UNWAITED: f64 = 0.2;
const LEAST_UNWAITED_SECONDS: f64 = 0.01;
/// The busy threads for each processor during `probe`. Real work then takes several times as long, and a
/// run with a deadline less than `TOLERANCE` times.
const RIVALS: usize = 3;
const TOLERANCE: f64 = 1.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClockProblem {
    Orphans,
    Waiting,
    FixedTime,
}

impl ClockProblem {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Orphans => {
                "the command leaves its work to a daemon or background process that it does not wait for, so its clock shows nothing; make it wait"
            }
            Self::Waiting => {
                "the command nearly only waits, for a fixed time or for a daemon that it did not start, so its clock shows nothing; give it a fixed amount of work in its own processes"
            }
            Self::FixedTime => {
                "the command runs for a fixed time or mostly waits, so its clock shows nothing; give it a fixed amount of work, or compare the rate that it reports"
            }
        }
    }
}

/// The problem that the original's median times, `usual`, show without a further run.
pub fn evident(usual: Times, method: Method, speedups: &[Speedup]) -> Option<ClockProblem> {
    let timed = usual.by(method);
    if usual.unwaited >= LEAST_UNWAITED_SECONDS && usual.unwaited > MOST_UNWAITED * timed {
        return Some(ClockProblem::Orphans);
    }
    let waits = method == Method::InTurn && usual.processor + usual.adopted < LEAST_BUSY * usual.elapsed;
    (waits && is_suspect(usual, speedups)).then_some(ClockProblem::Waiting)
}

/// Whether all files take so nearly the same time that a deadline may be the cause.
pub fn is_suspect(usual: Times, speedups: &[Speedup]) -> bool {
    let is_near_one =
        |speedup: &Speedup| speedup.estimate.ln().abs() < if speedup.is_certain() { SLIGHT } else { NOISE };
    usual.elapsed >= SHORTEST && !speedups.is_empty() && speedups.iter().all(is_near_one)
}

/// Makes one run with a different share of the processors: among busy threads if the usual runs were alone,
/// and alone if they were side by side.
pub fn probe<T>(usual: Times, method: Method, run: impl FnOnce() -> T) -> T {
    let processors = std::thread::available_parallelism().map_or(1, usize::from);
    let rivals = if method == Method::InTurn { RIVALS * processors } else { 0 };
    // A run that lasts beyond this is doing real work, so the busy threads can stop.
    let deadline = Instant::now() + Duration::from_secs_f64(usual.elapsed * TOLERANCE);
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..rivals {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) && Instant::now() < deadline {
                    std::hint::spin_loop()
                }
            });
        }
        let result = run();
        is_over.store(true, Ordering::Relaxed);
        result
    })
}

/// The problem that the times of the `probe` run show.
pub fn probed(usual: Times, method: Method, probe: Times) -> Option<ClockProblem> {
    let is_as_long = (1.0 / TOLERANCE..TOLERANCE).contains(&(probe.elapsed / usual.elapsed));
    // Side by side, waiting does no harm: the processor time then stays the same.
    let does_more = probe.processor > usual.processor * TOLERANCE;
    (is_as_long && (method == Method::InTurn || does_more)).then_some(ClockProblem::FixedTime)
}

#[cfg(test)]
mod tests {
    use super::*;
    use Method::{InTurn, SideBySide};

    fn times(elapsed: f64, processor: f64) -> Times {
        Times { elapsed, processor, ..Times::default() }
    }

    #[test]
    fn a_deadline_is_told_from_work() {
        for (method, usual, probe, is_fixed) in [
            (InTurn, times(1.0, 1.0), times(1.01, 0.3), true),
            (InTurn, times(1.0, 1.0), times(1.9, 1.0), false),
            (SideBySide, times(1.0, 0.5), times(1.0, 1.0), true),
            (SideBySide, times(1.0, 0.5), times(0.5, 0.5), false),
            (SideBySide, times(1.0, 0.1), times(0.9, 0.1), false),
        ] {
            assert_eq!(probed(usual, method, probe).is_some(), is_fixed, "{usual:?} {probe:?}");
        }
    }

    #[test]
    fn waiting_matters_only_where_no_gain_shows() {
        let (none, clear) = ([Speedup::of(&[1.001, 1.0011, 1.001])], [Speedup::of(&[1.3, 1.301, 1.3])]);
        assert_eq!(evident(times(1.0, 0.01), InTurn, &none), Some(ClockProblem::Waiting));
        assert_eq!(evident(times(1.0, 0.01), InTurn, &clear), None);
        assert_eq!(evident(times(1.0, 0.01), SideBySide, &none), None);
        assert_eq!(evident(times(1.0, 0.9), InTurn, &none), None);
        assert_eq!(evident(Times { unwaited: 0.5, ..times(0.01, 0.01) }, InTurn, &clear), Some(ClockProblem::Orphans));
    }
}
