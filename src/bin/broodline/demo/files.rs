//! Choosing the files that the demo surveys.

use std::fs::File;
use std::io::Read;
use std::time::{Duration, Instant};

const MAX_FILES: usize = 200;
const MAX_FILE_BYTES: u64 = 200_000;
/// The demo may be started in a home directory, or at the root of a disk.
const SEARCH_TIME_LIMIT: Duration = Duration::from_secs(3);

/// Returns the first text files of this directory by name, except hidden ones and those that git ignores.
pub(super) fn choose() -> Vec<String> {
    let began = Instant::now();
    ignore::WalkBuilder::new(".")
        .require_git(false)
        .same_file_system(true)
        .sort_by_file_name(Ord::cmp)
        .build()
        .take_while(|_| began.elapsed() < SEARCH_TIME_LIMIT)
        .flatten()
        .filter(|entry| {
            entry.metadata().is_ok_and(|file| file.is_file() && (1..=MAX_FILE_BYTES).contains(&file.len()))
        })
        .filter(|entry| File::open(entry.path()).is_ok_and(is_text))
        .filter_map(|entry| Some(entry.path().strip_prefix(".").ok()?.to_str()?.to_owned()))
        .filter(|path| !path.contains(char::is_control))
        .take(MAX_FILES)
        .collect()
}

fn is_text(file: File) -> bool {
    let mut start = Vec::new();
    file.take(8_192).read_to_end(&mut start).is_ok() && !broodline::text::is_binary(&start)
}
