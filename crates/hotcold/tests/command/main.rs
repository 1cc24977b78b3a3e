//! Builds programs, runs `hotcold` on them, and compares what they do with the originals.

mod bad_input;
mod cases;
mod checker;
mod comparing;
mod finding;
mod help;
mod levers;
mod output;
mod report;
mod splitting;
mod support;
mod training;
