//! Builds programs, runs `hotcold` on them, and compares what they do with the originals.

mod bad_input;
mod bolt;
mod branch_records;
mod cargo;
mod checker;
mod comparing;
mod coverage;
mod debugging;
mod fdata;
mod files;
mod finding;
mod help;
mod levers;
mod mutants;
mod output;
mod page;
mod report;
mod sampling;
mod splitting;
mod stale;
mod standing_in;
mod support;
mod tools;
mod training;
