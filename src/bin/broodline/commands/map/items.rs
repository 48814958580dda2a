//! Reading the list, an item at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use futures_util::Stream;
use globset::{GlobBuilder, GlobMatcher};
use serde_json::Value;

use super::lines::Lines;
use super::table::{Hints, Table};
use super::{json, template};
use crate::args::{InputFormat, MapOptions};
use crate::stop::Stop;
use crate::ui::terminal;

const READ_AHEAD: usize = 16;
/// About the rows of one table.
const MAX_WARNINGS: usize = 10;
const MAX_SHOWN_BYTES: usize = 4_096;
/// If this many rows at the start of a list lack a field, the template is wrong and not the rows.
const MAX_ROWS_WITHOUT_FIELD: usize = 1_000;
const WORKBOOKS: [&str; 5] = ["numbers", "ods", "xls", "xlsm", "xlsx"];

#[derive(Clone)]
pub(super) enum Source {
    Files { workspace: PathBuf, globs: Vec<GlobMatcher> },
    List(List),
}

#[derive(Clone)]
pub(super) struct List {
    /// `None` for stdin.
    path: Option<PathBuf>,
    /// `None` for lines that are JSONL if the first one is.
    format: Option<InputFormat>,
    hints: Hints,
    template: String,
    check: Option<String>,
    columns: Arc<OnceLock<Vec<String>>>,
}

pub(super) struct Item {
    /// Where it is in a list.
    pub(super) line: Option<usize>,
    /// A string for a file or a plain line, and an object for a table's row. For a bad row, it is what could be read.
    pub(super) value: Value,
    /// What is wrong with the row.
    pub(super) error: Option<String>,
}

impl Item {
    /// If the row could not be parsed, the start of its `text` stands for it, so that it can be found in the list.
    pub(super) fn new(line: Option<usize>, parsed: Result<Value, String>, text: &[u8]) -> Self {
        match parsed {
            Ok(value) => Self { line, value, error: None },
            Err(error) => {
                let start = String::from_utf8_lossy(&text[..text.len().min(MAX_SHOWN_BYTES)]);
                Self { line, value: start.trim().into(), error: Some(error) }
            }
        }
    }
}

/// Takes an item, and says whether to go on.
pub(super) type Visit<'a> = dyn FnMut(Item) -> bool + 'a;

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
            Some(path) if path != Path::new("-") => Self::List(List::new(Some(path.clone()), options)?),
            None if io::stdin().is_terminal() => {
                return Err(Stop::Usage(
                    "there are no items; give --each GLOB or --from FILE, or pipe them in".into(),
                ));
            }
            _ => Self::List(List::new(None, options)?),
        })
    }

    /// What tells this list from others, though its items may change.
    pub(super) fn identity(&self) -> String {
        match self {
            Self::Files { globs, .. } => {
                format!("{:?}", globs.iter().map(|glob| glob.glob().glob()).collect::<Vec<_>>())
            }
            Self::List(List { path: Some(path), .. }) => {
                let mut path = std::path::absolute(path).unwrap_or_default();
                if path.iter().any(|part| part == "..") {
                    path = path.canonicalize().unwrap_or(path);
                }
                path.display().to_string()
            }
            Self::List(_) => String::new(),
        }
    }

    /// The header of a table, once that has been read.
    pub(super) fn columns(&self) -> Arc<OnceLock<Vec<String>>> {
        match self {
            Self::Files { .. } => Arc::default(),
            Self::List(list) => Arc::clone(&list.columns),
        }
    }

    /// A pipe can be read only once.
    pub(super) fn can_be_read_again(&self) -> bool {
        match self {
            Self::Files { .. } => true,
            Self::List(list) => {
                list.path.as_ref().is_some_and(|path| !path.exists() || path.is_file() || path.is_dir())
            }
        }
    }

    /// `None` for a list that can be read only once.
    pub(super) fn count(&self) -> Result<Option<usize>, Stop> {
        if !self.can_be_read_again() {
            return Ok(None);
        }
        let mut count = 0;
        self.for_each(&mut |_| {
            count += 1;
            true
        })?;
        match (count, self) {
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
        std::thread::spawn(move || {
            if let Err(stop) = self.for_each(&mut |item| sender.blocking_send(Ok(item)).is_ok()) {
                let _ = sender.blocking_send(Err(stop));
            }
        });
        futures_util::stream::poll_fn(move |cx| receiver.poll_recv(cx))
    }

    /// It blocks.
    pub(super) fn for_each(&self, visit: &mut Visit<'_>) -> Result<(), Stop> {
        match self {
            Self::Files { workspace, globs } => {
                let mut files =
                    (0..globs.len()).flat_map(|index| files(workspace.clone(), globs[..=index].to_vec()));
                files.all(visit);
                Ok(())
            }
            Self::List(list) => list.for_each_checked(visit),
        }
    }
}

impl List {
    fn new(path: Option<PathBuf>, options: &MapOptions) -> Result<Self, Stop> {
        let extension =
            path.as_deref().and_then(Path::extension).unwrap_or_default().to_string_lossy().to_lowercase();
        let by_name = match extension.as_str() {
            "csv" => Some(InputFormat::Csv),
            "tsv" | "tab" => Some(InputFormat::Tsv),
            "json" => Some(InputFormat::Json),
            "jsonl" | "ndjson" => Some(InputFormat::Jsonl),
            _ if WORKBOOKS.contains(&extension.as_str()) && options.input_format.is_none() => {
                return Err(Stop::Usage(format!(
                    "a .{extension} file cannot be read; save the sheet as \"CSV UTF-8\""
                )));
            }
            _ => options.separator.map(|_| InputFormat::Csv),
        };
        let format = options.input_format.or(by_name);
        let texts = [&options.template].into_iter().chain(&options.terms.check);
        let hints = Hints {
            separator: options.separator,
            is_tsv: format == Some(InputFormat::Tsv),
            fields: texts.flat_map(|text| template::field_names(text)).collect(),
        };
        Ok(Self {
            path,
            format,
            hints,
            template: options.template.clone(),
            check: options.terms.check.clone(),
            columns: Arc::default(),
        })
    }

    fn name(&self) -> String {
        self.path.as_ref().map_or("stdin".into(), |path| path.display().to_string())
    }

    /// Holds back the first rows while they all lack a field, since that is one mistake in the template.
    fn for_each_checked(&self, visit: &mut Visit<'_>) -> Result<(), Stop> {
        let mut held = Vec::new();
        let mut missing = Vec::new();
        let mut is_template_right = false;
        let is_table = || self.columns.get().is_some();
        let read = self.for_each(&mut |item| {
            if is_template_right {
                return visit(item);
            }
            if item.error.is_none() {
                match self.missing_field(&item.value) {
                    Some(field) => missing.push(field),
                    None => is_template_right = true,
                }
            }
            // Every row of a table has the same fields, so one is enough.
            let is_template_wrong = missing.len() >= if is_table() { 1 } else { MAX_ROWS_WITHOUT_FIELD };
            held.push(item);
            if is_template_right || missing.is_empty() {
                return held.drain(..).all(&mut *visit);
            }
            !is_template_wrong
        });
        read.map_err(|cause| Stop::Usage(format!("cannot read {}: {cause}", self.name())))?;
        if let Some((name, hint)) = missing.first()
            && !is_template_right
            && (is_table() || missing.len() > 1)
        {
            return Err(Stop::Usage(format!(
                "the template uses {{{name}}}, but {} has no field `{name}`{hint}; for a brace itself, write \\{{",
                self.name()
            )));
        }
        held.into_iter().all(visit);
        Ok(())
    }

    fn missing_field(&self, item: &Value) -> Option<(String, String)> {
        let in_check = || template::check(self.check.as_deref()?, item).err();
        match template::task(&self.template, item).err().or_else(in_check)? {
            template::Error::MissingField { name, hint } => Some((name, hint)),
            _ => None,
        }
    }

    fn for_each(&self, visit: &mut Visit<'_>) -> io::Result<()> {
        let bytes: Box<dyn Read> = match &self.path {
            Some(path) => Box::new(File::open(path)?),
            None => Box::new(io::stdin()),
        };
        let mut text = BufReader::new(broodline::text::decode_stream(bytes));
        let is_jsonl = match self.format {
            Some(InputFormat::Csv | InputFormat::Tsv) => return self.read_table(text, visit),
            Some(InputFormat::Json) => {
                let mut start = Vec::new();
                (&mut text).take(64 << 10).read_to_end(&mut start)?;
                let is_jsonl = begins_with_two_objects(&start);
                let text = io::Cursor::new(start).chain(text);
                return if is_jsonl {
                    read_lines(text, Some(true), visit)
                } else {
                    json::read_array(text, visit)
                };
            }
            Some(InputFormat::Jsonl) => Some(true),
            Some(InputFormat::Lines) => Some(false),
            None => None,
        };
        read_lines(text, is_jsonl, visit)
    }

    fn read_table(&self, text: impl BufRead + 'static, visit: &mut Visit<'_>) -> io::Result<()> {
        let mut table = Table::open(text, &self.hints)?;
        let columns = table.columns();
        let is_first_reading = self.columns.set(columns.clone()).is_ok();
        if is_first_reading && table.is_header_guessed && !columns.is_empty() {
            let (line, name) = (table.header_line, self.name());
            terminal::note(&format!("Line {line} of {name} is taken as its header: {}.", columns.join(", ")));
        }
        let mut warnings_left = if is_first_reading { MAX_WARNINGS } else { 0 };
        while let Some((item, doubt)) = table.next_item()? {
            if warnings_left > 0
                && let (Some(line), Some(doubt)) = (item.line, doubt)
            {
                warnings_left -= 1;
                terminal::note(&format!("warning: line {line} {doubt}, and is taken as an item"));
            }
            if !visit(item) {
                break;
            }
        }
        Ok(())
    }
}

fn read_lines(text: impl BufRead, is_jsonl: Option<bool>, visit: &mut Visit<'_>) -> io::Result<()> {
    let mut lines = Lines::new(text, is_jsonl);
    while let Some(item) = lines.next_item()?
        && visit(item)
    {}
    Ok(())
}

/// Many programs give JSONL the extension `.json`.
fn begins_with_two_objects(start: &[u8]) -> bool {
    let mut lines =
        start.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    lines.next().is_some_and(|first| first.starts_with(b"{") && first.ends_with(b"}"))
        && lines.next().is_some_and(|second| second.starts_with(b"{"))
}

/// The files that match the last of the globs and none before it, in the order of their names.
fn files(workspace: PathBuf, mut earlier: Vec<GlobMatcher>) -> impl Iterator<Item = Item> {
    let own = earlier.pop();
    let parts = own.iter().flat_map(|glob| Path::new(glob.glob().glob()));
    let start: PathBuf =
        parts.take_while(|part| !part.to_string_lossy().contains(['*', '?', '[', '{', '\\'])).collect();
    let walk = Some(workspace.join(start)).filter(|start| start.exists());
    let walk = walk.map(|start| ignore::WalkBuilder::new(start).sort_by_file_name(Ord::cmp).build());
    walk.into_iter().flatten().filter_map(move |entry| {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                return Some(Item { line: None, value: Value::Null, error: Some(error.to_string()) });
            }
        };
        let path = entry.path().strip_prefix(&workspace).ok()?;
        let is_new = own.as_ref()?.is_match(path) && !earlier.iter().any(|glob| glob.is_match(path));
        let name = || {
            let error = path.to_str().is_none().then(|| format!("the name {} is not UTF-8", path.display()));
            Item { line: None, value: path.to_string_lossy().into(), error }
        };
        (is_new && entry.path().is_file()).then(name)
    })
}
