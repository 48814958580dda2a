//! `AGENTS.md` and its kin, cut to size for a system prompt.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::access::Access;
use super::reading::{self, Warning};

/// In the order of the prompt.
const NAMES: [&str; 8] = [
    "AGENTS.md",
    "SOUL.md",
    "TOOLS.md",
    "IDENTITY.md",
    "USER.md",
    "HEARTBEAT.md",
    "BOOTSTRAP.md",
    "MEMORY.md",
];
const ESSENTIAL_NAMES: usize = 5;
/// Each task looks, so in a larger folder only the usual spellings are tried.
const MAX_LISTED: usize = 1_000;
const MAX_BYTES_A_CHAR: u64 = 4;

/// Which bootstrap files to read, and how much of them.
#[derive(Clone, Debug)]
pub struct Bootstrap {
    names: &'static [&'static str],
    max_file_chars: usize,
    max_total_chars: usize,
}

/// What [`Bootstrap::read`] found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BootstrapFiles {
    /// In the order of the prompt. None is blank.
    pub files: Vec<BootstrapFile>,
    /// One for each file that was cut or passed over.
    pub warnings: Vec<Warning>,
}

/// One part of a prompt.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BootstrapFile {
    /// The folder as it was given, and the file's name.
    pub path: PathBuf,
    /// Where it was too long, a note stands in for its middle.
    pub text: String,
}

impl BootstrapFile {
    pub(super) fn is_essential(&self) -> bool {
        self.path
            .file_name()
            .is_some_and(|name| NAMES[..ESSENTIAL_NAMES].iter().any(|known| name.eq_ignore_ascii_case(known)))
    }
}

impl Default for Bootstrap {
    fn default() -> Self {
        Self { names: &NAMES, max_file_chars: 12_000, max_total_chars: 60_000 }
    }
}

impl Bootstrap {
    /// Leaves out `HEARTBEAT.md`, `BOOTSTRAP.md` and `MEMORY.md`, for scheduled jobs and guests.
    pub fn essentials_only(mut self) -> Self {
        self.names = &NAMES[..ESSENTIAL_NAMES];
        self
    }

    /// The most characters of one file: 12,000 unless set.
    pub fn max_file_chars(mut self, most: usize) -> Self {
        self.max_file_chars = most;
        self
    }

    /// The most characters of all files: 60,000 unless set. Earlier files are served first.
    pub fn max_total_chars(mut self, most: usize) -> Self {
        self.max_total_chars = most;
        self
    }

    /// Reads the files of each folder in turn, and no file twice. It blocks on the disk.
    ///
    /// A link is followed only to a Markdown file within its folder, since an agent may have made it.
    /// [`WorkspacePrompt`](super::WorkspacePrompt) also leaves out the files that are hidden from agents.
    pub fn read(&self, folders: impl IntoIterator<Item = impl AsRef<Path>>) -> BootstrapFiles {
        self.read_visible(folders, None)
    }

    pub(super) fn read_visible(
        &self,
        folders: impl IntoIterator<Item = impl AsRef<Path>>,
        access: Option<&Access<'_>>,
    ) -> BootstrapFiles {
        let (mut found, mut seen, mut room) = (BootstrapFiles::default(), Vec::new(), self.max_total_chars);
        for folder in folders {
            let folder = folder.as_ref();
            let paths = self.list(folder).unwrap_or_else(|error| {
                found.warnings.extend((!reading::is_absent(&error)).then(|| Warning::new(folder, error)));
                Vec::new()
            });
            for path in paths {
                let most = room.min(self.max_file_chars);
                let mut text = match read_once(folder, &path, most, &mut seen, access) {
                    Ok(text) => text,
                    Err(error) => {
                        found.warnings.push(Warning::new(path, error));
                        continue;
                    }
                };
                if text.chars().count() > most {
                    text = without_middle(&text, most);
                    found.warnings.push(Warning::new(&path, self.why_cut(&text, room)));
                }
                room -= text.chars().count();
                found.files.extend((!text.is_empty()).then_some(BootstrapFile { path, text }));
            }
        }
        found
    }

    /// Of two names that differ in letter case, the usual one is taken.
    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let mut present = Vec::new();
        let listed = fs::read_dir(folder)?.take(MAX_LISTED).map(|entry| Ok(entry?.file_name()));
        let mut names = listed.collect::<io::Result<Vec<_>>>()?;
        if names.len() == MAX_LISTED {
            let usual = self.names.iter().flat_map(|name| [name.into(), name.to_lowercase().into()]);
            names = usual.filter(|name: &OsString| folder.join(name).symlink_metadata().is_ok()).collect();
        }
        for name in names {
            if let Some(rank) = self.names.iter().position(|known| name.eq_ignore_ascii_case(known)) {
                present.push((rank, name != self.names[rank], name));
            }
        }
        present.sort();
        present.dedup_by_key(|(rank, ..)| *rank);
        Ok(present.into_iter().map(|(.., name)| folder.join(name)).collect())
    }

    fn why_cut(&self, kept: &str, room: usize) -> String {
        let lost = if kept.is_empty() { "it" } else { "its middle" };
        match room < self.max_file_chars {
            true => format!("{lost} is left out, to stay within max_total_chars ({})", self.max_total_chars),
            false => format!("{lost} is left out, to stay within max_file_chars ({})", self.max_file_chars),
        }
    }
}

/// Empty for a file that was seen before, under any name.
fn read_once(
    folder: &Path,
    path: &Path,
    most: usize,
    seen: &mut Vec<PathBuf>,
    access: Option<&Access<'_>>,
) -> io::Result<String> {
    let (folder, real) = (folder.canonicalize()?, path.canonicalize()?);
    if seen.contains(&real) {
        return Ok(String::new());
    }
    let relative =
        real.strip_prefix(&folder).map_err(|_| io::Error::other("this link leads out of its folder"))?;
    // The folder may also hold keys, in files that are hidden from agents.
    if !real
        .extension()
        .is_some_and(|it| ["md", "mdc", "markdown"].iter().any(|md| it.eq_ignore_ascii_case(md)))
    {
        return Err(io::Error::other("this link does not lead to a Markdown file"));
    }
    if let Some(access) = access {
        access.check(&real)?;
    }
    let text = read_ends(reading::open(&folder, relative)?, most)?;
    seen.push(real);
    Ok(text)
}

/// The whole text, or else more than `chars` characters of each end.
fn read_ends(mut file: File, chars: usize) -> io::Result<String> {
    let window = (chars as u64).saturating_add(2).saturating_mul(MAX_BYTES_A_CHAR);
    let (length, mut bytes) = (file.metadata()?.len(), Vec::new());
    (&file).take(window).read_to_end(&mut bytes)?;
    let is_whole = length <= window.saturating_mul(2);
    if !is_whole {
        file.seek(SeekFrom::Start(length - window))?;
    }
    file.take(window).read_to_end(&mut bytes)?;
    let text = reading::decode(&bytes)?;
    // Trimmed, two blank ends could pass for a short file.
    Ok(if is_whole || text.trim().chars().count() > chars { text.trim().into() } else { text })
}

/// Three parts of the head to one of the tail, or nothing where even the note does not fit.
fn without_middle(text: &str, most: usize) -> String {
    let note = |head: usize, tail: usize| {
        format!(
            "\n[Cut here: only the first {head} and the last {tail} characters of this file are shown.]\n"
        )
    };
    let kept = most.saturating_sub(note(most, most).len());
    if kept == 0 {
        return String::new();
    }
    let (head, tail) = (kept - kept / 4, kept / 4);
    let (start, end) = (text.chars().take(head), text.chars().skip(text.chars().count() - tail));
    start.chain(note(head, tail).chars()).chain(end).collect()
}
