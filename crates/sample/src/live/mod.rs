//! Samples running programs through `perf_event_open`, in user mode only.

mod event;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
#[cfg_attr(not(target_arch = "x86_64"), path = "other_host.rs")]
mod host;
mod ring;
mod system;

pub use event::{Refusal, Source};
pub use system::is_running;

use crate::collector::Collector;
use crate::recording::Recording;
use crate::records::{Bytes, Event, Happening, Record};
use event::{Request, setting, share_buffer};
use ring::Ring;
use rustc_hash::FxHashMap;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::fs::File;
use std::io;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

/// A clock sample tells little, so many are needed. The slowdown is acceptable for a command that is run
/// only to be sampled.
const CLOCK_FREQUENCY: u32 = 50_000;
const BRANCH_FREQUENCY: u32 = 5000;
/// A process that is running already does real work, and must not be slowed much.
const ATTACHED_FREQUENCY: u32 = 2000;
/// How often the ring buffers are read. At the default frequencies they take over five times as long to fill.
const ROUND: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Default)]
pub struct Settings {
    /// Samples for each second of processor time. The default yields to the kernel's limit.
    pub frequency: Option<u32>,
    /// Use the clock even where the processor records branches.
    pub clock_only: bool,
}

/// Whether this user can sample here, and by what.
pub fn probe() -> Result<Source, Refusal> {
    Ok(negotiate(Settings::default(), true, &system::processors()?)?.source)
}

/// Samples the programs that `run` starts from this thread, with all their threads and children,
/// until it returns. `run` is not called if the kernel refuses.
pub fn sample_children<T>(settings: Settings, run: impl FnOnce() -> T) -> Result<(T, Recording), Refusal> {
    let mut session = Session::new(settings, true)?;
    session.watch(0).map_err(|error| Refusal::explain(error, setting("paranoid")))??;
    Ok(session.during(run))
}

/// Samples a process with its threads and descendants, present and future, until `wait` returns.
pub fn sample_process<T>(id: u32, settings: Settings, wait: impl FnOnce() -> T) -> Result<(T, Recording), Refusal> {
    let files = getrlimit(Resource::Nofile);
    // If this fails, the limit may still be enough.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let mut session = Session::new(settings, false)?;
    // All are listed first: a thread that starts later may inherit its events, and would count twice.
    let family: Vec<_> = system::family(id).into_iter().map(|process| (process, system::threads(process))).collect();
    let mut build_ids = FxHashMap::default();
    for (index, (process, threads)) in family.into_iter().enumerate() {
        for thread in threads {
            match session.watch(thread) {
                Ok(buffered) => buffered?,
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(error) if error.kind() != io::ErrorKind::PermissionDenied => {
                    return Err(Refusal::explain(error, setting("paranoid")));
                }
                Err(_) if index == 0 => return Err(Refusal::Foreign(id)),
                // A descendant that runs as another user.
                Err(_) => break,
            }
        }
        for mut mapping in system::mappings(process) {
            let known = build_ids.entry(mapping.file.clone());
            mapping.file.build_id = *known.or_insert_with_key(|file| system::build_id(process, file));
            session.collector.add(Event { time: 0, process, what: Happening::Map(Box::new(mapping)) });
        }
    }
    if session.rings.is_empty() { Err(Refusal::NoProcess(id)) } else { Ok(session.during(wait)) }
}

/// The best request that the kernel grants on every processor.
fn negotiate(settings: Settings, after_exec: bool, processors: &[u32]) -> Result<Request, Refusal> {
    let limit = setting("max_sample_rate").unwrap_or(i64::MAX);
    if let Some(wanted) = settings.frequency.filter(|&wanted| i64::from(wanted) > limit) {
        return Err(Refusal::Rate { limit, wanted });
    }
    let mut failure = io::ErrorKind::Unsupported.into();
    for source in [Source::Branches, Source::Clock].into_iter().skip(settings.clock_only.into()) {
        let usual = match source {
            _ if !after_exec => ATTACHED_FREQUENCY,
            Source::Branches => BRANCH_FREQUENCY,
            Source::Clock => CLOCK_FREQUENCY,
        };
        // The kernel pauses an event that comes near its limit.
        let frequency = settings.frequency.unwrap_or((limit / 2).clamp(1, usual.into()) as u32);
        for build_ids in [true, false] {
            let request = Request { source, frequency, build_ids, after_exec };
            match processors.iter().try_for_each(|&processor| request.open(0, processor).map(drop)) {
                Ok(()) => return Ok(request),
                Err(error) => failure = error,
            }
        }
    }
    Err(Refusal::explain(failure, setting("paranoid")))
}

struct Session {
    request: Request,
    processors: Vec<u32>,
    /// One for each processor, in their order.
    rings: Vec<Ring>,
    /// The events that write to another's buffer.
    guests: Vec<File>,
    collector: Collector,
}

impl Session {
    fn new(settings: Settings, after_exec: bool) -> Result<Self, Refusal> {
        let processors = system::processors()?;
        let (rings, guests, collector) = Default::default();
        Ok(Self { request: negotiate(settings, after_exec, &processors)?, processors, rings, guests, collector })
    }

    /// The outer error is about the thread, and the inner about the buffers.
    fn watch(&mut self, thread: u32) -> io::Result<Result<(), Refusal>> {
        // The kernel lets children inherit a mapped event only if it is bound to a processor.
        for (index, &processor) in self.processors.iter().enumerate() {
            let event = self.request.open(thread, processor)?;
            if let Some(ring) = self.rings.get(index) {
                share_buffer(&event, &ring.event)?;
                self.guests.push(event);
                continue;
            }
            match Ring::new(event) {
                Ok(ring) => self.rings.push(ring),
                Err(refusal) => return Ok(Err(refusal)),
            }
        }
        Ok(Ok(()))
    }

    fn during<T>(mut self, work: impl FnOnce() -> T) -> (T, Recording) {
        let (working, ended) = channel::<()>();
        let session = &mut self;
        let result = std::thread::scope(move |scope| {
            scope.spawn(move || {
                while ended.recv_timeout(ROUND) == Err(RecvTimeoutError::Timeout) {
                    session.read_round();
                }
            });
            let _working = working;
            work()
        });
        self.read_round();
        (result, self.collector.finish())
    }

    fn read_round(&mut self) {
        let (layout, mut records) = (self.request.layout(), Vec::new());
        self.rings.iter_mut().for_each(|ring| ring.drain(&mut records));
        let mut rest = Bytes(&records);
        let events = std::iter::from_fn(|| Record::take(&mut rest)).filter_map(|record| layout.parse(record));
        events.for_each(|event| self.collector.add(event));
        self.collector.end_round();
    }
}
