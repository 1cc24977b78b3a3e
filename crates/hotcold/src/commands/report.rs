//! `hotcold report`. The rewrite is cheap and always gives the same bytes, so it is done again to learn the facts.

use crate::cli::{Narrowing, Tuning};
use crate::files::{self, Input, Pending, named};
use crate::stale::Origin;
use crate::steps::{self, print};
use crate::summary::{one_line, quoted};
use anyhow::{Context, Result, ensure};
use hotcold_report::Report;
use hotcold_rewrite::Options;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, SectionKind};
use std::io::Write;
use std::path::PathBuf;

const EXAMPLES: &str = "Examples:
  hotcold report ./server server.fast --html report.html
  hotcold report ./server --profile server.profile --without inline";

/// Show where a program's code runs before and after rewriting, and what was skipped
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The original executable or library
    file: PathBuf,
    /// What hotcold made of it, with the same options [default: what `rewrite` would make]
    #[arg(value_name = "OUT")]
    output: Option<PathBuf>,
    /// A profile of FILE [default: OUT.profile]
    #[arg(long, value_name = "P", required_unless_present = "output")]
    profile: Option<PathBuf>,
    #[command(flatten)]
    origin: Origin,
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

pub fn run(arguments: Arguments, json: bool) -> Result<()> {
    let Arguments { file, output, profile, origin, html, top, narrowing, tuning } = arguments;
    let beside_output = || output.as_ref().map(|output| output.with_added_extension("profile"));
    let path = profile.or_else(beside_output).context("no profile is given")?;
    let inputs: Vec<_> = [file.as_path(), &path].into_iter().chain(output.as_deref()).chain(origin.path()).collect();
    let page = html.as_deref().map(|page| files::destination(page, &inputs)).transpose()?;
    let (input, written) = (Input::open(&file)?, output.as_deref().map(Input::open).transpose()?);
    let (profile, matched) = origin.load(&path, &input)?;
    let debug = hotcold_rewrite::DebugOptions { keep_old: true, ..Default::default() };
    let options = Options { heat: true, debug, ..tuning.options_for(narrowing.selection()) };
    let optimized = steps::optimize(&input, None, Some((&path, &profile)), &options)?;
    if let Some(written) = written {
        ensure!(
            code(&written.bytes) == code(&optimized.image),
            "{}: this hotcold makes other code of {} with {}; give the profile and the options that it was made with",
            named(&written.path),
            named(&file),
            named(&path)
        );
    }

    let (name, heat) = (named(&file), optimized.heat.context("the rewrite gave no heat")?);
    let report = Report::new(&name, &optimized.summary, &heat, profile.is_sampled() || matched.is_some());
    if let Some(page) = page {
        Pending::data(&page, files::mode_of_data_from(&inputs), report.html().as_bytes())?.finish()?;
    }
    if json {
        std::io::stderr().write_all(optimized.listing.as_bytes()).context("standard error")?;
        return print(&format!("{}\n", report.json()));
    }
    let lines: String = report.lines(top).iter().map(|line| one_line(line) + "\n").collect();
    let next = match html {
        Some(page) => format!("Wrote {}. Open it in a browser.", quoted(&page)),
        None => "--html PAGE writes heat maps and all functions.".into(),
    };
    print(&format!("{}{lines}{next}\n", optimized.listing))
}

/// The addresses and bytes of a file's code, which `strip` leaves as they are.
fn code(file: &[u8]) -> Option<Vec<(u64, &[u8])>> {
    let file = ElfFile64::<LittleEndian>::parse(file).ok()?;
    let sections = file.sections().filter(|section| section.kind() == SectionKind::Text);
    sections.map(|section| Some((section.address(), section.data().ok()?))).collect()
}
