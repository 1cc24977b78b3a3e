//! Builds programs, runs `hotcold` on them, and compares what they do with the originals.

mod bad_input;
mod bolt;
mod branch_records;
mod cargo;
mod cases;
mod checker;
mod comparing;
mod debugging;
mod fdata;
mod finding;
mod help;
mod levers;
mod output;
mod report;
mod sampling;
mod shape_mutants;
mod splitting;
mod stale;
mod support;
mod tools;
mod training;
