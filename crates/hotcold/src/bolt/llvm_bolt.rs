//! `llvm-bolt` and `perf2bolt`, which are one program with two defaults.

use super::flags::{Flags, Known, notice};
use super::{functions, instrument};
use crate::files::{self, Input, Pending, named};
use crate::ui::output::Format;
use crate::ui::progress::note;
use anyhow::{Context, Result, bail};
use hotcold_binary::Selection;
use std::ffi::{OsStr, OsString};
use std::path::Path;

pub const FLAGS: Known = Known {
    mapped: "o= data|b= perfdata|p= w= aggregate-only profile-format= profile-of=
        instrument instrumentation-file= instrumentation-file-append-pid
        split-functions split-strategy= split-eh split-threshold= split-align-threshold= bolt-seed=
        execution-count-threshold= lite plt= indirect-call-promotion|icp= no-inline tail-duplication= align-blocks
        funcs= funcs-no-regex= funcs-file= funcs-file-no-regex= skip-funcs= skip-funcs-file= max-funcs=
        print-split print-only= print-only-file= infer-stale-profile thread-count= no-threads
        version help|h|help-hidden|help-list|help-list-hidden",
    implied: "reorder-blocks= reorder-functions= reorder-functions-use-hot-size split-all-cold jump-tables=
        update-debug-sections relocs allow-stripped enable-bat inline-small-functions inline-ap eliminate-unreachable
        basic-events|ba|nl pa instrument-calls instrumentation-no-counters-clear instrumentation-wait-forks
        instrumentation-sleep-time= instrumentation-binpath= runtime-instrumentation-lib=",
    ignored: "icf inline-all inline-memcpy inline-limit= inline-max-iters= inline-small-functions-bytes= force-inline=
        skip-inline= peepholes= frame-opt= frame-opt-rm-stores shrink-wrapping-threshold= assume-abi reg-reassign
        use-aggr-reg-reassign simplify-rodata-loads simplify-conditional-tail-calls sctc-mode= shorten-instructions
        strip-rep-ret x86-strip-redundant-address-size x86-align-branch-boundary-hot-only align-macro-fusion=
        keep-nops memcpy1-spec= three-way-branch cmov-conversion jt-footprint-reduction
        jt-footprint-optimize-for-icache use-gnu-stack use-old-text hugify runtime-hugify-lib= no-huge-pages
        hot-text hot-data hot-functions-at-end hot-text-move-sections= reorder-data= reorder-data-algo=
        reorder-data-inplace function-order= min-branch-clusters tsp-threshold= cold-threshold= use-edge-counts
        cg-from-perf-data cg-ignore-recursive-calls cg-use-split-hot-size lite-threshold-pct= lite-threshold-count=
        align-text= align-functions= align-functions-max-bytes= align-blocks-min-size= align-blocks-threshold=
        block-alignment= preserve-blocks-alignment use-compact-aligner icp-eliminate-loads icp-inline icp-funcs=
        icp-top-callsites= icp-jump-tables-targets|icp-jt-targets indirect-call-promotion-topn|icp-topn=
        indirect-call-promotion-calls-topn|icp-calls-topn= indirect-call-promotion-jump-tables-topn|icp-jt-topn=
        indirect-call-promotion-use-mispredicts|icp-use-mp equalize-bb-counts fix-block-counts fix-func-counts
        infer-fall-throughs iterative-guess match-profile-with-function-hash match-with-call-graph
        profile-ignore-hash profile-use-dfs stale-threshold= report-stale strict no-scan force-patch
        conservative-instrumentation instrument-hot-only instrumentation-max-size= ignore-build-id
        ignore-interrupt-lbr impute-trace-fall-through max-samples= pid= show-density dwarf-output-path= dwp=
        debug-thread-count= cu-processing-batch-size= keep-aranges dyno-stats dyno-stats-all print-profile-stats
        print-cache-metrics print-function-statistics= time-opts time-rewrite time-build time-aggr bolt-info v=",
};

/// Parses and runs a command line of hotcold's own.
pub type RunNative<'a> = &'a dyn Fn(Vec<OsString>) -> Result<()>;

/// The command line of hotcold's own into which BOLT's flags are translated.
struct Native(Vec<OsString>);

impl Native {
    fn new(subcommand: &str, output: &Path) -> Self {
        let mut native = Self(vec!["hotcold".into(), subcommand.into()]);
        native.set("output", output);
        native
    }

    fn add(&mut self, option: &str) {
        self.0.push(format!("--{option}").into());
    }

    fn set(&mut self, option: &str, value: impl AsRef<OsStr>) {
        self.0.push(OsString::from_iter([format!("--{option}=").as_ref(), value.as_ref()]));
    }

    fn run(mut self, file: &Path, run_native: RunNative) -> Result<()> {
        self.0.extend(["--".into(), file.into()]);
        run_native(self.0)
    }
}

pub fn run(flags: &Flags, only_converts: bool, format: Format, run_native: RunNative) -> Result<()> {
    let [file] = &flags.files[..] else { bail!("expected one program, found {}", flags.files.len()) };
    let output = flags.path("o").context("-o must name the file to write")?;
    let threads = if flags.is_on("no-threads")? { Some(1) } else { flags.number("thread-count")? };
    if let Some(threads) = threads {
        rayon::ThreadPoolBuilder::new().num_threads(threads as usize).build_global()?;
    }
    if flags.choice("profile-format", &["fdata", "yaml"])? == Some("yaml") {
        notice("profile-format=yaml");
    }
    if flags.is_on("infer-stale-profile")? && flags.path("profile-of").is_none() {
        note("-infer-stale-profile is ignored without -profile-of=OLD, the build that was profiled");
    }
    let profile = match (flags.path("data"), flags.path("perfdata")) {
        (Some(_), Some(_)) => bail!("give -data or -p, not both"),
        (data, samples) => data.or(samples),
    };
    let with_profile = |subcommand, output| {
        let mut native = Native::new(subcommand, output);
        profile.into_iter().for_each(|profile| native.set("profile", profile));
        flags.path("profile-of").into_iter().for_each(|old| native.set("profile-of", old));
        native
    };
    let only_converts = only_converts || flags.is_on("aggregate-only")?;
    // BOLT requires `-o`, so users who only want `-w` pass `-o /dev/null`.
    let is_wanted = output != "/dev/null" || flags.path("w").is_none();
    for converted in flags.path("w").into_iter().chain((only_converts && is_wanted).then_some(output)) {
        profile.context("-p or -data must name the profile to convert")?;
        with_profile("convert", converted).run(file, run_native)?;
    }
    if only_converts || !is_wanted {
        return Ok(());
    }

    let input = Input::open(file)?;
    let selection = selection(flags, &input)?;
    if flags.is_on("instrument")? {
        return instrument::run(flags, &input, output, &selection, format);
    }
    let mut native = with_profile("rewrite", output);
    let needs_no_profile = splitting(flags, &mut native)? && profile.is_none();
    if needs_no_profile || flags.switch("lite")? == Some(false) {
        native.add("all-functions");
    } else if profile.is_none() {
        return copy(&input, output);
    }
    selection.only.iter().for_each(|function| native.set("only", function));
    selection.skip.iter().for_each(|function| native.set("skip", function));
    selection.max_functions.into_iter().for_each(|most| native.set("max-functions", most.to_string()));
    let printed = functions::find(flags, "print-only", &input)?;
    if flags.is_on("print-split")? && printed.as_ref().is_none_or(|printed| !printed.is_empty()) {
        native.add("print-split");
        printed.iter().flatten().for_each(|function| native.set("print-only", function));
    }
    levers(flags, &mut native)?;
    native.run(file, run_native)
}

fn selection(flags: &Flags, input: &Input) -> Result<Selection> {
    let only = functions::find(flags, "funcs", input)?;
    if only.as_ref().is_some_and(Vec::is_empty) {
        bail!("{}: no function has a name that -funcs lists", named(&input.path));
    }
    Ok(Selection {
        only: only.unwrap_or_default(),
        skip: functions::find(flags, "skip-funcs", input)?.unwrap_or_default(),
        max_functions: flags.number("max-funcs")?.map(|most| most as usize),
        ..Selection::default()
    })
}

/// Returns whether the strategy is one that ignores the profile.
fn splitting(flags: &Flags, native: &mut Native) -> Result<bool> {
    let asked = flags.choice("split-strategy", &["profile2", "cdsplit", "random2", "randomN", "all"])?;
    if !flags.is_on("split-functions")? {
        native.set("split-threshold", u32::MAX.to_string());
        return Ok(false);
    }
    let strategy = match asked {
        Some("cdsplit") | None => "profile2",
        Some("randomN") => "random2",
        Some(same) => same,
    };
    if let Some(asked) = asked.filter(|&asked| asked != strategy) {
        note(&format!("-split-strategy={asked} has no counterpart, so {strategy} is used"));
    }
    native.set("split-strategy", strategy);
    if !flags.is_on("split-eh")? {
        native.add("no-split-eh");
    }
    let same = ["split-threshold", "execution-count-threshold"].map(|name| (name, name, 0));
    for (flag, option, least) in
        same.into_iter().chain([("bolt-seed", "seed", 0), ("split-align-threshold", "split-align-threshold", 1)])
    {
        flags.number(flag)?.into_iter().for_each(|number| native.set(option, number.max(least).to_string()));
    }
    Ok(strategy != "profile2")
}

/// hotcold's optimizations are on unless a flag turns their like off.
fn levers(flags: &Flags, native: &mut Native) -> Result<()> {
    let promoted = flags.choice("indirect-call-promotion", &["none", "calls", "jump-tables", "all"])?;
    let duplicated = flags.choice("tail-duplication", &["none", "aggressive", "moderate", "cache"])?;
    let levers = [
        ("plt", flags.choice("plt", &["none", "hot", "all"])? == Some("none")),
        ("promote", matches!(promoted, Some("none" | "jump-tables"))),
        ("cases", matches!(promoted, Some("none" | "calls"))),
        ("inline", flags.is_on("no-inline")?),
        ("duplicate-tails", duplicated == Some("none")),
        ("align", flags.switch("align-blocks")? == Some(false)),
    ];
    levers.into_iter().filter(|lever| lever.1).for_each(|lever| native.set("without", lever.0));
    Ok(())
}

/// BOLT succeeds without a profile, and cargo-pgo counts on it.
fn copy(input: &Input, output: &Path) -> Result<()> {
    // Parsing the file refuses any that could not have been rewritten.
    hotcold_counts::stale::Build::new(&input.bytes).with_context(|| named(&input.path))?;
    let copy = Pending::program(&files::destination(output, &[&input.path])?, &input.bytes)?;
    copy.inherit(input, true)?;
    copy.finish()?;
    note(&format!("without -data there is nothing to go by, so {} is a copy of {}", named(output), named(&input.path)));
    Ok(())
}
