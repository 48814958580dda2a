//! Search by name and by content, on ripgrep's crates. Both skip what git ignores.

use std::fmt::Write as _;
use std::io::{self, Read};
use std::path::Path;

use futures_util::FutureExt;
use globset::GlobBuilder;
use grep_regex::RegexMatcherBuilder;
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Workspace;
use crate::{Arguments, BoxError, Tool, ToolContext, ToolDefinition, async_trait};

const MAX_BYTES: usize = 50_000;
const MAX_LINE_BYTES: usize = 500;
const MAX_CONTEXT: usize = 20;
/// A file with a longer line is skipped.
const MAX_BUFFER_BYTES: usize = 32 << 20;

/// `find {pattern, path, limit}`: the files whose names match a glob.
#[derive(Debug)]
pub struct Find(Workspace);

/// `grep {pattern, path, glob, ignoreCase, literal, context, limit}`: the lines that match a regular expression.
#[derive(Debug)]
pub struct Grep(Workspace);

#[derive(Deserialize, JsonSchema)]
struct FindParameters {
    pattern: String,
    path: Option<String>,
    #[schemars(skip)]
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct GrepParameters {
    pattern: String,
    path: Option<String>,
    glob: Option<String>,
    #[schemars(skip)]
    ignore_case: Option<bool>,
    #[schemars(skip)]
    literal: Option<bool>,
    context: Option<usize>,
    #[schemars(skip)]
    limit: Option<usize>,
}

/// The result so far.
struct Found {
    text: String,
    room: usize,
    is_cut: bool,
    /// The file being searched.
    name: String,
    cx: ToolContext,
}

impl Find {
    /// Searches within this workspace.
    pub fn new(workspace: Workspace) -> Self {
        Self(workspace)
    }
}

impl Grep {
    /// Searches within this workspace.
    pub fn new(workspace: Workspace) -> Self {
        Self(workspace)
    }
}

#[async_trait]
impl Tool for Find {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::of::<FindParameters>("find", "Find files by a glob.")
    }

    fn replay_safe(&self) -> bool {
        true
    }

    fn sandbox(&self) -> Option<String> {
        self.0.sandbox_name()
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let FindParameters { pattern, path, limit } = arguments.parse()?;
        let (matches, mut found) = (glob(&pattern)?, Found::new(limit, 1_000, cx));
        let search = self.0.visit(cx, path.unwrap_or(".".into()), move |place| {
            for name in place.files()? {
                if found.is_over()
                    || (matches(&name, place.name()) && !found.add(&name.to_string_lossy(), true))
                {
                    break;
                }
            }
            Ok(found.finish())
        });
        search.await
    }
}

#[async_trait]
impl Tool for Grep {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::of::<GrepParameters>("grep", "Find lines in files by a regex.")
    }

    fn replay_safe(&self) -> bool {
        true
    }

    fn sandbox(&self) -> Option<String> {
        self.0.sandbox_name()
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let GrepParameters { pattern, path, glob: names, ignore_case, literal, context, limit } =
            arguments.parse()?;
        let (matches, mut found) = (glob(&names.unwrap_or_default())?, Found::new(limit, 100, cx));
        let search = self.0.visit(cx, path.unwrap_or(".".into()), move |place| {
            let mut matcher = RegexMatcherBuilder::new();
            matcher
                .case_insensitive(ignore_case == Some(true))
                .fixed_strings(literal == Some(true))
                .multi_line(true)
                .crlf(true);
            let matcher = matcher.line_terminator(Some(b'\n')).build(&pattern)?;
            let (mut searcher, context) = (SearcherBuilder::new(), context.unwrap_or(0).min(MAX_CONTEXT));
            searcher.before_context(context).after_context(context).heap_limit(Some(MAX_BUFFER_BYTES));
            let mut searcher = searcher.binary_detection(BinaryDetection::quit(0)).build();
            place.read_files(
                &|name| matches(name, place.name()),
                &mut |name: &Path, content: &mut dyn Read| {
                    found.name = name.to_string_lossy().into();
                    if let Err(error) = searcher.search_reader(&matcher, content, &mut found) {
                        found.add(&format!("[{} could not be searched: {error}]", name.display()), false);
                    }
                    !found.is_over()
                },
            )?;
            Ok(found.finish())
        });
        search.await
    }
}

/// A glob with no `/` is for a file's own name. Any other is for its path, from the workspace or from the folder searched.
fn glob(pattern: &str) -> Result<impl Fn(&Path, &Path) -> bool + use<>, BoxError> {
    let pattern = match pattern.trim().trim_start_matches("./") {
        "" => "**".into(),
        pattern if pattern.contains('/') => pattern.into(),
        pattern => format!("**/{pattern}"),
    };
    let glob = GlobBuilder::new(&pattern).literal_separator(true).build()?.compile_matcher();
    Ok(move |name: &Path, top: &Path| {
        glob.is_match(name) || name.strip_prefix(top).is_ok_and(|rest| glob.is_match(rest))
    })
}

impl Found {
    fn new(limit: Option<usize>, default: usize, cx: &ToolContext) -> Self {
        let room = limit.filter(|limit| *limit > 0).unwrap_or(default);
        Self { text: String::new(), room, is_cut: false, name: String::new(), cx: cx.clone() }
    }

    fn is_over(&self) -> bool {
        self.is_cut || self.cx.cancelled().now_or_never().is_some()
    }

    /// Whether to go on.
    fn add(&mut self, line: &str, is_match: bool) -> bool {
        self.is_cut |= (is_match && self.room == 0) || self.text.len() + line.len() > MAX_BYTES;
        if !self.is_cut {
            self.room -= usize::from(is_match);
            let _ = writeln!(self.text, "{line}");
        }
        !self.is_cut
    }

    /// Keys go first, so that the cut cannot leave half of one.
    fn add_line(&mut self, number: Option<u64>, bytes: &[u8], mark: char) -> io::Result<bool> {
        let text = self.cx.redacted(String::from_utf8_lossy(bytes).trim_end_matches(['\r', '\n']));
        let (shown, rest) = text.split_at(text.floor_char_boundary(MAX_LINE_BYTES));
        let more = if rest.is_empty() { String::new() } else { format!(" [and {} bytes more]", rest.len()) };
        Ok(self.add(&format!("{}{mark}{}{mark}{shown}{more}", self.name, number.unwrap_or(0)), mark == ':'))
    }

    fn finish(self) -> String {
        match self.text {
            text if self.is_cut => text + "[There are more. Narrow the search, or give a higher `limit`.]",
            text if text.is_empty() => "[No matches.]".into(),
            text => text,
        }
    }
}

impl Sink for Found {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch<'_>) -> io::Result<bool> {
        self.add_line(line.line_number(), line.bytes(), ':')
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext<'_>) -> io::Result<bool> {
        self.add_line(line.line_number(), line.bytes(), '-')
    }
}
