//! The `broodline` command. It is built on the library's public API alone.

mod cli;
mod config;
mod gateway;
mod import;
mod report;

fn main() -> std::process::ExitCode {
    cli::main()
}
