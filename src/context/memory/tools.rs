//! The `memory_search` and `memory_get` tools.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::files::NotesDir;
use super::{Notes, Search};
use crate::tools::Workspace;
use crate::{Arguments, BoxError, Tool, ToolContext, ToolDefinition, async_trait};

const MAX_LINES: usize = 2_000;
const MAX_BYTES: usize = 50_000;

/// `memory_search {query, maxResults, minScore}`: the passages of the session's notes that best match.
#[derive(Debug, derive_more::Constructor)]
pub struct MemorySearch {
    notes: Notes,
}

/// `memory_get {path, from, lines}`: a page of one of the session's notes, and of no other file.
#[derive(Debug, derive_more::Constructor)]
pub struct MemoryGet {
    notes: Notes,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct SearchParameters {
    query: String,
    max_results: Option<usize>,
    /// 0 to 1; default 0.35
    min_score: Option<f32>,
}

#[derive(Deserialize, JsonSchema)]
struct GetParameters {
    path: String,
    /// First line, from 1
    from: Option<usize>,
    /// Most lines
    lines: Option<usize>,
}

#[async_trait]
impl Tool for MemorySearch {
    fn definition(&self) -> ToolDefinition {
        let description = "Search MEMORY.md and memory/ for earlier work, decisions and preferences.";
        ToolDefinition::of::<SearchParameters>("memory_search", description)
    }

    fn replay_safe(&self) -> bool {
        true
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let SearchParameters { query, max_results, min_score } = arguments.parse()?;
        if min_score.is_some_and(|score| !(0.0..=1.0).contains(&score)) {
            return Err("minScore must be between 0 and 1".into());
        }
        let defaults = Search::default();
        let options = defaults
            .max_results(max_results.filter(|count| *count > 0).unwrap_or(defaults.max_results))
            .min_score(min_score.unwrap_or(defaults.min_score));
        Ok(self.notes.search(self.notes.workspace_of(cx.session()), &query, options).await?.to_string())
    }
}

#[async_trait]
impl Tool for MemoryGet {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::of::<GetParameters>("memory_get", "Read lines of MEMORY.md or a note in memory/.")
    }

    fn replay_safe(&self) -> bool {
        true
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let GetParameters { path, from, lines } = arguments.parse()?;
        let first = from.unwrap_or(1).max(1);
        let count = lines.filter(|lines| *lines > 0).unwrap_or(MAX_LINES).min(MAX_LINES);
        let workspace = self.notes.workspace_of(cx.session()).to_owned();
        let rules = self.notes.rules.clone();
        let get = move || {
            let page = read(&workspace, &rules, &path).and_then(|note| page(&note, first, count));
            page.map_err(|error| format!("{path}: {error}").into())
        };
        tokio::task::spawn_blocking(get).await?
    }
}

/// The path only selects from the listing, so it can reach nothing that a search cannot.
fn read(workspace: &Path, rules: &Workspace, path: &str) -> Result<String, BoxError> {
    let dir =
        NotesDir::open(workspace).map_err(|error| format!("the workspace cannot be opened: {error}"))?;
    let listing = dir.list(rules)?;
    let within = [dir.path(), workspace, Path::new(".")].map(|root| Path::new(path).strip_prefix(root));
    let path = within.into_iter().flatten().find_map(Path::to_str).unwrap_or(path);
    let alike = listing.notes.keys().filter(|note| note.eq_ignore_ascii_case(path));
    if let Some(note) = alike.max_by_key(|note| *note == path) {
        return Ok(dir.read(note)?.text?);
    }
    if let Some(hidden) = listing.hidden.iter().find(|hidden| hidden.file.eq_ignore_ascii_case(path)) {
        return Err(hidden.reason.as_str().into());
    }
    Err(match listing.skipped.iter().find(|skipped| Path::new(path).starts_with(&skipped.file)) {
        Some(skipped) => format!("{} cannot be read: {}", skipped.file, skipped.reason).into(),
        None => "there is no such note; notes are MEMORY.md and the .md files under memory/".into(),
    })
}

fn page(note: &str, first: usize, count: usize) -> Result<String, BoxError> {
    let total = note.lines().count();
    if total == 0 {
        return Ok("[Empty.]".into());
    }
    if first > total {
        return Err(format!("from={first} is past the end, which comes after {total} lines").into());
    }
    let mut page = String::new();
    let mut next = first;
    for line in note.split_inclusive('\n').skip(first - 1).take(count) {
        if page.is_empty() && line.len() > MAX_BYTES {
            let start = &line[..line.floor_char_boundary(MAX_BYTES)];
            let later = next + 1;
            return Ok(format!(
                "{start}\n[Line {next} is cut at {MAX_BYTES} bytes. For any later lines, use from={later}.]"
            ));
        }
        if page.len() + line.len() > MAX_BYTES {
            break;
        }
        page.push_str(line);
        next += 1;
    }
    if next <= total {
        page += &format!("[Lines {first}-{} of {total}. For more, use from={next}.]", next - 1);
    }
    Ok(page)
}
