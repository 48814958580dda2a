//! Has the linker put the code of a usual run side by side. It is a sixth of the binary, and the system maps code
//! 64 kB at a time, so scattered it would bring most of the rest into memory. A stale list only costs some of that gain.

use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// gold and mold do not read such a script.
fn links_with(argument: &str) -> io::Result<bool> {
    let folder = variable("OUT_DIR");
    fs::write(Path::new(&folder).join("empty.rs"), "fn main() {}")?;
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\u{1f}'));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(["--target", &variable("TARGET"), &format!("-Clink-arg={argument}"), "--out-dir", &folder]);
    Ok(rustc.arg(Path::new(&folder).join("empty.rs")).output()?.status.success())
}

fn main() {
    println!("cargo::rerun-if-changed=hot-code.ld");
    let argument = format!("-T{}/hot-code.ld", variable("CARGO_MANIFEST_DIR"));
    let is_wanted = cfg!(feature = "cli")
        && variable("PROFILE") == "release"
        && variable("TARGET").ends_with("linux-gnu");
    if is_wanted && links_with(&argument).unwrap_or(false) {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
