//! The `broodline` command. It is built on the library's public API alone.

mod cli;
mod config;
mod gateway;
mod git;
mod import;
mod project;
mod report;
mod state;

fn main() -> std::process::ExitCode {
    cli::main()
}
