//! Cargo's own options. They are declared here since each of its commands takes only some of them.

use std::ffi::OsString;
use std::path::PathBuf;

/// What every command of Cargo that compiles is given.
#[derive(clap::Args)]
#[command(next_help_heading = "As for Cargo")]
pub struct CargoOptions {
    /// The package to build
    #[arg(short, long, value_name = "SPEC", global = true)]
    package: Vec<String>,
    /// Build all packages of the workspace
    #[arg(long, global = true)]
    workspace: bool,
    /// Leave a package of the workspace out
    #[arg(long, value_name = "SPEC", global = true)]
    exclude: Vec<String>,
    /// Train and optimize only this binary
    #[arg(long, value_name = "NAME", global = true)]
    bin: Vec<String>,
    /// Optimize only this example
    #[arg(long, value_name = "NAME", global = true)]
    example: Vec<String>,
    /// Features to turn on
    #[arg(short = 'F', long, global = true)]
    features: Vec<String>,
    /// Turn all features on
    #[arg(long, global = true)]
    all_features: bool,
    /// Turn the default features off
    #[arg(long, global = true)]
    no_default_features: bool,
    /// Cargo's profile
    #[arg(long, value_name = "NAME", default_value = "release", global = true)]
    profile: String,
    /// The default, taken out of habit
    #[arg(short, long, global = true, hide = true)]
    release: bool,
    /// The target to build for; its programs must run here
    #[arg(long, value_name = "TRIPLE", global = true)]
    target: Option<String>,
    /// The folder in which to make the folder `hotcold`
    #[arg(long, value_name = "DIR", global = true)]
    pub target_dir: Option<PathBuf>,
    /// The path of Cargo.toml
    #[arg(long, value_name = "PATH", global = true)]
    manifest_path: Option<OsString>,
    /// Override a setting of Cargo
    #[arg(long, value_name = "KEY=VALUE|PATH", global = true)]
    config: Vec<OsString>,
    /// How many jobs to run at once
    #[arg(short, long, value_name = "N", global = true, allow_negative_numbers = true)]
    jobs: Option<String>,
    /// Do not change Cargo.lock
    #[arg(long, global = true)]
    locked: bool,
    /// Do not use the network
    #[arg(long, global = true)]
    offline: bool,
    /// Both --locked and --offline
    #[arg(long, global = true)]
    frozen: bool,
    /// Do not print Cargo's messages
    #[arg(short, long, global = true)]
    quiet: bool,
    /// Print the commands that Cargo runs
    #[arg(short, long, global = true)]
    verbose: bool,
}

/// Which tests or benchmarks run.
#[derive(clap::Args)]
pub struct Harnesses {
    /// Run only those whose names contain this
    filter: Option<OsString>,
    /// Run only this integration test
    #[arg(long, value_name = "NAME")]
    test: Vec<String>,
    /// Run only this benchmark
    #[arg(long, value_name = "NAME")]
    bench: Vec<String>,
    /// Run only those in the library
    #[arg(long)]
    lib: bool,
    /// Arguments for the test or benchmark programs
    #[arg(last = true)]
    pub arguments: Vec<OsString>,
}

#[derive(Default)]
struct Words(Vec<OsString>);

impl Words {
    fn flag(mut self, name: &str, given: bool) -> Self {
        self.0.extend(given.then(|| name.into()));
        self
    }

    fn values(mut self, name: &str, values: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.0.extend(values.into_iter().map(|value| [name.into(), value.into()].join("=".as_ref())));
        self
    }
}

impl CargoOptions {
    /// The options that `cargo metadata` takes too.
    pub fn of_workspace(&self) -> Vec<OsString> {
        let words = Words::default().values("--manifest-path", &self.manifest_path).values("--config", &self.config);
        let words = words.flag("--locked", self.locked).flag("--offline", self.offline).flag("--frozen", self.frozen);
        words.flag("--quiet", self.quiet).0
    }

    pub fn of_builds(&self) -> Vec<OsString> {
        Words(self.of_workspace())
            .values("--package", &self.package)
            .flag("--workspace", self.workspace)
            .values("--exclude", &self.exclude)
            .values("--features", &self.features)
            .flag("--all-features", self.all_features)
            .flag("--no-default-features", self.no_default_features)
            .values("--profile", [&self.profile])
            .values("--target", &self.target)
            .values("--jobs", &self.jobs)
            .flag("--verbose", self.verbose)
            .0
    }

    /// The options that choose programs. `cargo test` does not get them, as there they would choose unit tests.
    pub fn programs(&self) -> Vec<OsString> {
        Words::default().values("--bin", &self.bin).values("--example", &self.example).0
    }
}

impl Harnesses {
    pub fn words(&self) -> Vec<OsString> {
        let words = Words(self.filter.iter().cloned().collect());
        words.values("--test", &self.test).values("--bench", &self.bench).flag("--lib", self.lib).0
    }
}
