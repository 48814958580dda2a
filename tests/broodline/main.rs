//! Black-box tests of the library and the binary, as one program so that it links once.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a test fails by panicking")]

mod command;
mod context;
mod guarantees;
mod kernel;
mod providers;
mod releases;
mod schedule;
mod stores;
mod support;
mod tools;
