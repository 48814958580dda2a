//! Reading the list, an item at a time.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};

use broodline::limits::MAX_TEXT_BYTES;
use futures_util::Stream;
use globset::{GlobBuilder, GlobMatcher};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::cli::arguments::MapOptions;
use crate::cli::stop::Stop;

const READ_AHEAD: usize = 16;

#[derive(Clone)]
pub(super) enum Source {
    Files { workspace: PathBuf, globs: Vec<GlobMatcher> },
    List(PathBuf),
    Stdin,
}

pub(super) struct Item {
    /// Where it is in a list.
    pub(super) line: Option<usize>,
    /// A string, unless the list is JSONL. An error is what is wrong with the row.
    pub(super) value: Result<Value, String>,
}

type Items = Box<dyn Iterator<Item = Result<Item, Stop>>>;

impl Source {
    pub(super) fn new(options: &MapOptions, workspace: PathBuf) -> Result<Self, Stop> {
        let compile = |glob: &String| {
            let within = Path::new(glob).strip_prefix(&workspace).ok().and_then(Path::to_str).unwrap_or(glob);
            if within.starts_with('/') || within.split('/').any(|part| part == "..") {
                return Err(Stop::Usage(format!(
                    "--each takes files within the workspace, {}, and `{glob}` leaves it",
                    workspace.display()
                )));
            }
            let built = GlobBuilder::new(within.trim_start_matches("./")).literal_separator(true).build();
            built.map(|glob| glob.compile_matcher()).map_err(|error| Stop::Usage(error.to_string()))
        };
        let globs: Vec<_> = options.each.iter().map(compile).collect::<Result<_, _>>()?;
        Ok(match &options.from {
            _ if !globs.is_empty() => Self::Files { workspace, globs },
            Some(path) if path != Path::new("-") => Self::List(path.clone()),
            None if io::stdin().is_terminal() => {
                return Err(Stop::Usage(
                    "there are no items; give --each GLOB or --from FILE, or pipe them in".into(),
                ));
            }
            _ => Self::Stdin,
        })
    }

    /// What tells this list from others, though its items may change.
    pub(super) fn identity(&self) -> String {
        match self {
            Self::Files { globs, .. } => {
                format!("{:?}", globs.iter().map(|glob| glob.glob().glob()).collect::<Vec<_>>())
            }
            Self::List(path) => std::path::absolute(path).unwrap_or_default().display().to_string(),
            Self::Stdin => String::new(),
        }
    }

    /// `None` for a list that can be read only once.
    pub(super) fn count(&self) -> Result<Option<usize>, Stop> {
        if matches!(self, Self::Stdin)
            || matches!(self, Self::List(path) if path.exists() && !path.is_file() && !path.is_dir())
        {
            return Ok(None);
        }
        match (self.items()?.try_fold(0, |count, item| item.map(|_| count + 1))?, self) {
            (0, Self::Files { workspace, .. }) => Err(Stop::Usage(format!(
                "no file in {} matches {}; a folder needs `/**` after it, and files that are hidden or that git ignores are left out",
                workspace.display(),
                self.identity()
            ))),
            (count, _) => Ok(Some(count)),
        }
    }

    /// On a thread of its own, since a pipe may be slow.
    pub(super) fn stream(self) -> impl Stream<Item = Result<Item, Stop>> {
        let (sender, mut receiver) = tokio::sync::mpsc::channel(READ_AHEAD);
        std::thread::spawn(move || match self.items() {
            Ok(mut items) => items.all(|item| sender.blocking_send(item).is_ok()),
            Err(stop) => sender.blocking_send(Err(stop)).is_ok(),
        });
        futures_util::stream::poll_fn(move |cx| receiver.poll_recv(cx))
    }

    fn items(&self) -> Result<Items, Stop> {
        Ok(match self.clone() {
            Self::Files { workspace, globs } => {
                let files = (0..globs.len())
                    .flat_map(move |index| files(workspace.clone(), globs[..=index].to_vec()));
                Box::new(files.map(|value| Ok(Item { line: None, value })))
            }
            Self::List(path) => {
                let name = path.display().to_string();
                let file = File::open(&path).map_err(|cause| unreadable(&name, &cause))?;
                let ending = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
                if ["csv", "tsv", "json", "xlsx"].contains(&ending.as_str()) {
                    let ways =
                        "make it JSONL, as `jq -c '.[]'` does of an array, or give plain lines on stdin";
                    return Err(Stop::Usage(format!(
                        "{name} would be misread, since a list has one item a line; {ways}"
                    )));
                }
                let is_jsonl = matches!(ending.as_str(), "jsonl" | "ndjson");
                Box::new(Rows::new(BufReader::new(file), name, is_jsonl.then_some(true)))
            }
            Self::Stdin => Box::new(Rows::new(io::stdin().lock(), "stdin".into(), None)),
        })
    }
}

/// The files that match the last of the globs and none before it, in the order of their names.
fn files(workspace: PathBuf, mut earlier: Vec<GlobMatcher>) -> impl Iterator<Item = Result<Value, String>> {
    let own = earlier.pop();
    let parts = own.iter().flat_map(|glob| Path::new(glob.glob().glob()));
    let start: PathBuf =
        parts.take_while(|part| !part.to_string_lossy().contains(['*', '?', '[', '{', '\\'])).collect();
    let walk = Some(workspace.join(start)).filter(|start| start.exists());
    let walk = walk.map(|start| ignore::WalkBuilder::new(start).sort_by_file_name(Ord::cmp).build());
    walk.into_iter().flatten().filter_map(move |entry| {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => return Some(Err(error.to_string())),
        };
        let path = entry.path().strip_prefix(&workspace).ok()?;
        let is_new = own.as_ref()?.is_match(path) && !earlier.iter().any(|glob| glob.is_match(path));
        let name = || {
            path.to_str().map(Value::from).ok_or_else(|| format!("the name {} is not UTF-8", path.display()))
        };
        (is_new && entry.path().is_file()).then(name)
    })
}

struct Rows<R> {
    reader: R,
    name: String,
    line: usize,
    /// Where the file's name does not say, the first row does.
    is_jsonl: Option<bool>,
    follows_cr: bool,
}

impl<R: BufRead> Rows<R> {
    fn new(reader: R, name: String, is_jsonl: Option<bool>) -> Self {
        Self { reader, name, line: 0, is_jsonl, follows_cr: false }
    }

    /// A line ends with LF, CRLF or CR. Of one that is over the limit, only enough is kept to tell so.
    fn next_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        for byte in (&mut self.reader).bytes() {
            let byte = byte?;
            match (byte, std::mem::replace(&mut self.follows_cr, byte == b'\r')) {
                (b'\n', true) => {}
                (b'\n' | b'\r', _) => return Ok(Some(line)),
                (0, _) => return Err(io::Error::other("it is binary or UTF-16; save it as UTF-8")),
                _ if line.len() <= MAX_TEXT_BYTES => line.push(byte),
                _ => {}
            }
        }
        Ok(Some(line).filter(|line| !line.is_empty()))
    }

    fn parse(&mut self, line: &[u8]) -> Option<Result<Value, String>> {
        let text = match str::from_utf8(line) {
            _ if line.len() > MAX_TEXT_BYTES => {
                return Some(Err(format!("the row is over the limit of {MAX_TEXT_BYTES} bytes")));
            }
            Err(_) => return Some(Err("the row is not UTF-8".into())),
            Ok(text) => Some(text.trim_start_matches('\u{feff}').trim()).filter(|text| !text.is_empty())?,
        };
        let is_jsonl = *self.is_jsonl.get_or_insert_with(|| {
            text.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'))
        });
        let explain = |error: serde_json::Error| {
            format!("the row is not JSON: {}", error.to_string().replace("line 1 ", ""))
        };
        Some(if is_jsonl { read_row(text).map_err(explain) } else { Ok(text.into()) })
    }
}

impl<R: BufRead> Iterator for Rows<R> {
    type Item = Result<Item, Stop>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let line = match self.next_line() {
                Ok(line) => line?,
                Err(cause) => return Some(Err(unreadable(&self.name, &cause))),
            };
            self.line += 1;
            if let Some(value) = self.parse(&line) {
                return Some(Ok(Item { line: Some(self.line), value }));
            }
        }
    }
}

/// A field whose number would not be spelt the same again, such as a long id, is kept as its text.
fn read_row(text: &str) -> serde_json::Result<Value> {
    let mut row: Value = serde_json::from_str(text)?;
    for (name, raw) in serde_json::from_str::<HashMap<String, &RawValue>>(text).unwrap_or_default() {
        if row[&name].is_f64() && super::template::text_of(&row[&name]) != raw.get() {
            row[name] = raw.get().into();
        }
    }
    Ok(row)
}

fn unreadable(name: &str, cause: &io::Error) -> Stop {
    Stop::Usage(format!("cannot read {name}: {cause}"))
}
