//! Has the linker put the code of a usual run side by side. It is a sixth of the binary, and the system maps code
//! 64 kB at a time, so scattered it would bring most of the rest into memory. A stale list only costs some of that gain.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=hot-code.ld");
    let variable = |name| env::var(name).unwrap_or_default();
    // Not every linker that a user may choose reads such a script.
    let has_usual_linker =
        variable("RUSTC_LINKER").is_empty() && !variable("CARGO_ENCODED_RUSTFLAGS").contains("link");
    if variable("PROFILE") == "release" && variable("TARGET").ends_with("linux-gnu") && has_usual_linker {
        println!("cargo::rustc-link-arg-bins=-T{}/hot-code.ld", variable("CARGO_MANIFEST_DIR"));
    }
}
