//! `hotcold report`. An output's section `.hotcold.origins` says what was rewritten, and a repeat of the
//! rewrite in memory gives the reasons for what was not.

use super::options::{Narrowing, Tuning};
use crate::files::{self, Input, Pending, named};
use crate::profiles::load::instrumented_functions;
use crate::profiles::other_build::ProfileSource;
use crate::rewriting::optimize::optimize_file;
use crate::sets::list::LIST;
use crate::sets::set::Set;
use crate::ui::output::Format;
use crate::ui::progress::during;
use crate::ui::text::{one_line, quoted};
use anyhow::{Context, Result, ensure};
use hotcold_report::Report;
use hotcold_report::heat::{self, Heat};
use hotcold_rewrite::{DebugOptions, Options};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSegment, SectionKind};
use serde_json::Value;
use std::path::{Path, PathBuf};

const EXAMPLES: &str = "Examples:
  hotcold report ./server server.fast --html report.html
  hotcold report fast --html report.html
  hotcold report ./server --profile server.profile --without inline";

/// Show where a program's code runs before and after rewriting, and what was skipped
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The original executable or library, or a folder that `hotcold optimize -o DIR -- COMMAND` made
    #[arg(value_name = "FILE|DIR")]
    file: PathBuf,
    /// What hotcold made of it [default: what `rewrite` would make]
    #[arg(value_name = "OUT")]
    output: Option<PathBuf>,
    /// A profile of FILE [default: OUT.profile]
    #[arg(long, value_name = "P")]
    profile: Option<PathBuf>,
    #[command(flatten)]
    origin: ProfileSource,
    /// Also write a page with heat maps and all functions
    #[arg(long, value_name = "PAGE")]
    html: Option<PathBuf>,
    /// How many functions the text lists
    #[arg(short = 'n', long, value_name = "N", default_value_t = 5)]
    top: usize,
    #[command(flatten)]
    narrowing: Narrowing,
    #[command(flatten)]
    tuning: Tuning,
}

/// The files of one report.
struct Subject {
    original: PathBuf,
    output: Option<PathBuf>,
    profile: PathBuf,
}

struct Measured {
    name: String,
    heat: Heat,
    is_inferred: bool,
    listing: String,
}

pub fn run(arguments: Arguments, format: Format) -> Result<()> {
    let Arguments { file, output, profile, origin, html, top, narrowing, tuning } = arguments;
    let is_set = file.metadata().with_context(|| named(&file))?.is_dir();
    ensure!(
        !is_set || output.is_none() && profile.is_none(),
        "{}: a set has its own outputs and profiles",
        named(&file)
    );
    let set = is_set.then(|| Set::open(&file)).transpose()?;
    let subjects: Vec<Subject> = match &set {
        Some(set) => set
            .usable()
            .into_iter()
            .map(|(original, output)| Subject::new(original, Some(output), None))
            .collect::<Result<_>>()?,
        None => vec![Subject::new(file.clone(), output, profile)?],
    };
    ensure!(!subjects.is_empty(), "{}: none of its files can be used any more; optimize again", named(&file));
    let list = file.join(LIST);
    let inputs: Vec<&Path> =
        subjects.iter().flat_map(Subject::paths).chain(origin.path()).chain(is_set.then_some(&*list)).collect();
    let page = html.as_deref().map(|page| files::destination(page, &inputs)).transpose()?;

    // Debug information changes no address, and takes long to extend.
    let debug = DebugOptions { keep_old: true, ..Default::default() };
    let options = Options { debug, ..tuning.options_for(narrowing.selection()) };
    let measured: Vec<Measured> =
        subjects.iter().map(|subject| subject.measure(&origin, &options)).collect::<Result<_>>()?;
    let reports: Vec<Report> =
        measured.iter().map(|file| Report::new(&file.name, &file.heat, file.is_inferred)).collect();
    if let Some(page) = page {
        let html = hotcold_report::html(&reports);
        Pending::data(&page, files::mode_of_data_from(&inputs), html.as_bytes())?.finish()?;
    }
    measured.iter().try_for_each(|file| format.print_listing(&file.listing))?;
    let all = || Value::from_iter([("files", Value::from_iter(reports.iter().map(Report::json)))]);
    let text = |report: &Report| report.lines(top).iter().map(|line| one_line(line) + "\n").collect::<String>();
    let next = match html {
        Some(page) => format!("Wrote {}. Open it in a browser.", quoted(&page)),
        None => "--html PAGE writes heat maps and all functions.".into(),
    };
    format.print(
        || if is_set { all() } else { reports[0].json() },
        || format!("{}{next}\n", reports.iter().map(text).collect::<Vec<_>>().join("\n")),
    )
}

impl Subject {
    fn new(original: PathBuf, output: Option<PathBuf>, profile: Option<PathBuf>) -> Result<Self> {
        let profile = profile.or_else(|| Some(output.as_ref()?.with_added_extension("profile")));
        let profile =
            profile.with_context(|| format!("{}: name its output after it, or give --profile", named(&original)))?;
        Ok(Self { original, output, profile })
    }

    fn paths(&self) -> impl Iterator<Item = &Path> {
        [&*self.original, &self.profile].into_iter().chain(self.output.as_deref())
    }

    fn measure(&self, origin: &ProfileSource, options: &Options) -> Result<Measured> {
        let (input, written) = (Input::open(&self.original)?, self.output.as_deref().map(Input::open).transpose()?);
        let (profile, matched) = origin.load(&self.profile, &input)?;
        let repeated = optimize_file(&input, None, Some((&self.profile, &profile)), options)?;
        let (name, described) = (named(&self.original), named(self.output.as_ref().unwrap_or(&self.original)));
        let mut image = written.as_ref().map_or(&repeated.image[..], |written| &written.bytes);
        let mut origins = heat::origins_of(image).with_context(|| described.clone())?;
        // Some tools strip the origins away. The same code has the same origins.
        if origins.is_none() && holds_code_of(image, &repeated.image) == Some(true) {
            (image, origins) = (&repeated.image, heat::origins_of(&repeated.image)?);
        }
        let origins = origins.with_context(|| {
            format!("{described}: it is no optimized file, or has lost its section .hotcold.origins; then give the profile and the options that it was made with")
        })?;
        ensure!(origins.input == profile.input, "{described}: it was made from another file than {name}");
        let instrumented = instrumented_functions(&self.profile, &profile);
        let heat = during("measuring", || {
            heat::measure(
                &input.bytes,
                (&profile, instrumented.as_deref()),
                (image, &origins),
                &repeated.summary.skipped,
            )
        });
        let mut heat = heat.context(described)?;
        heat.summary.matched = matched;
        Ok(Measured { name, heat, is_inferred: profile.is_sampled() || matched.is_some(), listing: repeated.listing })
    }
}

/// Whether a file loads the same code as another, whatever its sections are.
fn holds_code_of(file: &[u8], other: &[u8]) -> Option<bool> {
    let [file, other] = [file, other].map(|bytes| ElfFile64::<LittleEndian>::parse(bytes).ok());
    let (file, other) = file.zip(other)?;
    let mut code = other.sections().filter(|section| section.kind() == SectionKind::Text);
    Some(code.all(|section| {
        let loaded = file.segments().find_map(|segment| segment.data_range(section.address(), section.size()).ok()?);
        loaded == section.data().ok()
    }))
}
