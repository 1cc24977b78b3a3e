//! The compiler's process. LLVM runs nowhere else, so it never meets the program's heap, signals or
//! forks, and its crashes are not the program's.

mod detach;
mod engine;
mod fatal;
mod guesses;
mod jitdump;
mod loader;
mod memory;
mod process;
mod schedule;
mod unwind_table;
mod worker;

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{OnceLock, mpsc};

use engine::Engine;
use fatal::on_fatal_error;
use jitdump::Jitdump;
use memory::Memory;
use worker::{Worker, without_panic};

use crate::assembly::reads_files;
use crate::channel::{Channel, Greeting, Request};
use crate::error::{Error, Result, cannot};
use crate::image::{self, Image, Recipe};
use crate::input::{Bitcode, Input, invalid};
use crate::ir::source::Source;
use crate::options::Speculation;
use crate::outputs::Writer;
use crate::protocol::{EXIT_AWAITS_END, EXIT_GRANTED, EXIT_REQUESTED, EXIT_WITHOUT_END, RELEASE_KEEPER};
use crate::sys;

/// What the compiler is to run.
pub enum Subject {
    Modules(Vec<Input>, Recipe),
    /// The image of a program that has executed itself again.
    Image(Box<Image>),
}

pub struct Order {
    pub subject: Subject,
    pub replay: Vec<String>,
    pub outputs: Writer,
    /// The program's file, under which the cache keeps the order of first calls.
    pub path: Option<PathBuf>,
    /// The process in which the program will run, and whether a debugger is attached to it.
    pub process: u32,
    pub is_traced: bool,
}

/// Starts the compiler for a session that the caller has locked, and waits until it serves that.
/// Gives the path of the image, if that has a file.
pub fn start(order: Order, session: &File) -> Result<(Channel, Option<PathBuf>)> {
    let (ours, theirs) = UnixStream::pair().map_err(cannot("make a socket"))?;
    let session = session.try_clone().map_err(cannot("pass on a descriptor"))?;
    let is_executable = match &order.subject {
        Subject::Modules(_, recipe) => Some(recipe.settings.is_executable),
        Subject::Image(_) => None,
    };
    let serve = move |keeper| serve(order, session, Channel(theirs), keeper);
    let keeper = match is_executable {
        Some(true) => detach::from_command(serve)?,
        Some(false) => detach::from_host(|| serve(None)).map(|()| None)?,
        // The runtime that started this process has seen to the adoption of orphans.
        None => detach::as_orphan(|| (), || serve(None)).map(|()| None)?,
    };
    let mut channel = Channel(ours);
    let greeting: Greeting = channel.receive().unwrap_or_else(|| Err(ended()));
    if let (Err(_), Some(keeper)) = (&greeting, keeper) {
        sys::reap(keeper, RELEASE_KEEPER);
    }
    Ok((channel, greeting?.map(PathBuf::from)))
}

pub fn ended() -> Error {
    Error::System("the compiler's process has ended unexpectedly".into())
}

fn serve(order: Order, session: File, mut channel: Channel, keeper: Option<u32>) {
    let kept: Vec<_> = order.outputs.descriptors().chain([session.as_raw_fd(), channel.0.as_raw_fd()]).collect();
    process::isolate(&kept);
    let order = &*Box::leak(Box::new(order));
    let Ready { engine, session, path, cached_code, is_new } = match prepare(order, session) {
        Ok(ready) => ready,
        Err(error) => {
            channel.send(&Greeting::Err(error));
            return;
        }
    };
    let cache = engine.program.settings.cache.as_ref();
    let header = engine.control.header;
    header.keeper.store(keeper.unwrap_or(0), SeqCst);
    channel.send(&Greeting::Ok(path.map(Into::into)));
    if cached_code.is_empty() || process::spawn(process::SMALL_STACK, move || engine.restore(&cached_code)).is_err() {
        engine.restore(&[]);
    }
    if is_new {
        cache.inspect(|cache| cache.evict());
    }
    while let Some(request) = channel.receive() {
        match request {
            Request::Image => _ = channel.send_bytes(engine.image.bytes),
            Request::Report => _ = channel.send(&engine.report()),
            Request::Retire => engine.retire(),
        }
    }

    while header.exit.load(SeqCst) != EXIT_REQUESTED {
        sys::wait(&header.exit, 0, None);
    }
    let report = engine.report();
    if let (Some(cache), Some(path)) = (cache, &order.path) {
        cache.store_record(path, &report.first_calls);
    }
    let farewell = order.outputs.write(&report, engine.program);
    if !farewell.is_empty() {
        header.farewell.store(engine.loader().add_failure(&farewell, &[]), SeqCst);
    }
    // SAFETY: they are never used again. A reader of one of them need not wait for forked children.
    order.outputs.descriptors().for_each(|descriptor| _ = unsafe { libc::close(descriptor) });
    header.exit.store(EXIT_GRANTED, SeqCst);
    sys::wake(&header.exit);
    // Exit handlers of libraries, and forked children, may still need code.
    while header.exit.load(SeqCst) != EXIT_AWAITS_END {
        sys::wait(&header.exit, EXIT_GRANTED, None);
    }
    if session.try_lock().is_err() {
        header.exit.store(EXIT_WITHOUT_END, SeqCst);
        sys::wake(&header.exit);
        loop {
            sys::wait(&header.exit, EXIT_WITHOUT_END, None);
        }
    }
}

struct Ready {
    engine: &'static Engine,
    session: &'static File,
    path: Option<PathBuf>,
    cached_code: Vec<u8>,
    /// Whether the image was built for this run.
    is_new: bool,
}

fn prepare(order: &'static Order, session: File) -> Result<Ready> {
    let (created, session) = (sys::now(), process::follow_program(session)?);
    let slot = &*Box::leak(Box::new(OnceLock::new()));
    let (image, path, is_new) = match &order.subject {
        Subject::Modules(modules, recipe) => find_or_build(modules, recipe, slot)?,
        Subject::Image(image) => (&**image, None, false),
    };
    let (program, settings) = (&image.program, &image.program.settings);
    if !is_new {
        (0..settings.compile_threads()).try_for_each(|index| Worker { engine: slot, index }.spawn(|| None))?;
    }
    order.outputs.check(program)?;
    let memory = Memory::new(session, program)?;
    memory.control.header.is_traced.store(order.is_traced.into(), SeqCst);
    let (code_file, cached_code) = settings.cache.as_ref().and_then(|cache| cache.open_code(image.checksum)).unzip();
    let remembered = match (&settings.cache, &order.path) {
        (Some(cache), Some(path)) if is_new && settings.speculation == Speculation::Ranked => cache.load_record(path),
        _ => Vec::new(),
    };
    let replay = if order.replay.is_empty() { &remembered } else { &order.replay };
    let jitdump = order.outputs.jitdump.as_ref().map(|folder| Jitdump::create(folder, order.process)).transpose()?;
    let engine = slot.get_or_init(|| Engine::new(image, memory, replay, code_file, jitdump, created));
    Ok(Ready { engine, session, path, cached_code: cached_code.unwrap_or_default(), is_new })
}

/// Gives the image, its path, and whether it was built, in which case the compile threads exist.
fn find_or_build(
    modules: &'static [Input],
    recipe: &'static Recipe,
    slot: &'static OnceLock<Engine>,
) -> Result<(&'static Image, Option<PathBuf>, bool)> {
    let name = modules.first().map_or("", |module| &module.name);
    let cache = recipe.settings.cache.as_ref().map(|cache| (cache, recipe.key(modules)));
    if let Some((cache, key)) = cache
        && let Some(mut image) = cache.load_image(key).and_then(Image::open)
    {
        image.bitcode.name = name.to_owned();
        return Ok((Box::leak(Box::new(image)), Some(cache.image_path(key)), false));
    }
    let (built, outcome) = mpsc::channel();
    Worker { engine: slot, index: 0 }.spawn(move || {
        let failed = built.clone();
        on_fatal_error(move |cause| _ = failed.send(Err(invalid(name)(cause))));
        let mut kept = None;
        let build = || {
            let bitcode = Bitcode::new(modules)?;
            for index in 1..recipe.settings.compile_threads() {
                let bitcode = bitcode.clone();
                Worker { engine: slot, index }.spawn(move || Source::new(&bitcode).ok())?;
            }
            let source = kept.insert(Source::new(&bitcode)?);
            source.verify()?;
            Ok((image::build(source, &bitcode, recipe)?, reads_files(source.module.assembly())))
        };
        _ = built.send(without_panic(build, invalid(name)));
        kept
    })?;
    let (image, has_read_files) = outcome.recv().map_err(|_| ended())??;
    let image = &*Box::leak(Box::new(image));
    // The key does not cover those files, so no later run may find the image by it.
    let cache = cache.map(|(cache, key)| (cache, if has_read_files { image.checksum.into() } else { key }));
    let stored = cache.filter(|&(cache, key)| cache.store_image(key, image.bytes));
    Ok((image, stored.map(|(cache, key)| cache.image_path(key)), true))
}
