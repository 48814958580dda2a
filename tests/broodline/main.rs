//! Black-box tests of the library and the binary, as one program so that it links once.
//!
//! Without the default features only the kernel's tests are built, which is what `cargo test-kernel` does.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a test fails by panicking")]

#[cfg(feature = "cli")]
mod app;
#[cfg(feature = "cli")]
mod batch;
#[cfg(feature = "cli")]
mod command;
#[cfg(feature = "cli")]
mod context;
mod guarantees;
mod kernel;
#[cfg(feature = "cli")]
mod providers;
#[cfg(feature = "cli")]
mod releases;
#[cfg(feature = "cli")]
mod schedule;
#[cfg(feature = "cli")]
mod stores;
#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "the other tests use the rest"))]
mod support;
#[cfg(feature = "cli")]
mod tools;
#[cfg(feature = "cli")]
mod workflow;
