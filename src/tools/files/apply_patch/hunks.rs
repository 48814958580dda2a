//! Applies hunks to a text. Context lines keep the exact bytes that the file has.

use crate::BoxError;
use crate::tools::text::{line_ends, lookalikes};

#[derive(Default)]
pub(super) struct Hunk {
    /// The `@@` lines that it comes after, such as those of its class and its function.
    pub(super) anchors: Vec<String>,
    /// Where a unified diff's heading says that it begins. Models miscount, so the text must agree.
    pub(super) line: Option<usize>,
    pub(super) lines: Vec<Line>,
    pub(super) is_at_end: bool,
}

pub(super) enum Line {
    Context(String),
    Removed(String),
    Added(String),
}

const MAX_QUOTED_LINES: usize = 20;
const OUT_OF_ORDER: &str = "its lines come before those of an earlier hunk or its own `@@` line; give hunks in the order of the file";
/// Ways to compare lines, the strictest first: models get white space wrong.
const TRIMS: [fn(&str) -> &str; 3] = [|line| line.trim_end_matches(['\r', '\n']), str::trim_end, str::trim];

pub(super) fn apply(text: &str, hunks: &[Hunk]) -> Result<String, BoxError> {
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    let last_end = line_ends::end_at(text, text.len());
    let end_of = |index: usize| match lines.get(index) {
        Some(line) if line.ends_with('\n') => line_ends::end_at(line, 0),
        _ => last_end,
    };
    let mut patched = String::with_capacity(text.len());
    let mut push = |line: &str, end: &str| {
        patched.push_str(line);
        if !line.ends_with('\n') {
            patched.push_str(end);
        }
    };
    let mut next = 0;
    for (hunk, number) in hunks.iter().zip(1..) {
        let start = find_start(hunk, text, &lines, next)
            .map_err(|cause| format!("hunk {number} does not fit: {cause}"))?;
        lines[next..start].iter().for_each(|line| push(line, last_end));
        next = start;
        for line in &hunk.lines {
            match line {
                Line::Context(_) => push(lines[next], last_end),
                Line::Removed(_) => {}
                // An added line gets the line ending of the line that it replaces or follows.
                Line::Added(added) => push(added, end_of(next.saturating_sub(1))),
            }
            next += usize::from(!matches!(line, Line::Added(_)));
        }
    }
    lines[next..].iter().for_each(|line| push(line, last_end));
    if !text.is_empty() && !text.ends_with('\n') {
        let kept = patched.strip_suffix(last_end).or(patched.strip_suffix('\n')).unwrap_or(&patched);
        patched.truncate(kept.strip_suffix('\r').filter(|_| !text.ends_with('\r')).unwrap_or(kept).len());
    }
    Ok(patched)
}

/// Finds the first position at or after `from` where the hunk fits, since hunks come in file order.
fn find_start(hunk: &Hunk, text: &str, lines: &[&str], mut from: usize) -> Result<usize, BoxError> {
    let mut on_anchor = from;
    for anchor in &hunk.anchors {
        let found = seek(lines, &[anchor], from)
            .or_else(|| Some(from + lines[from..].iter().position(|line| line.contains(anchor))?));
        // Two hunks in one function may both name it.
        let is_behind = || lines[..from].iter().any(|line| line.contains(anchor));
        match found {
            Some(found) => (on_anchor, from) = (found, found + 1),
            None if is_behind() => {}
            None => {
                let advice =
                    lookalikes::describe_passage(text, anchor).map(|similar| format!("but {similar}"));
                let advice = advice.as_deref().unwrap_or("so read the file again");
                return Err(format!("there is no line {anchor:?}, {advice}").into());
            }
        }
    }
    let old = hunk.lines.iter().filter_map(|line| {
        if let Line::Context(text) | Line::Removed(text) = line { Some(text.as_str()) } else { None }
    });
    let old: Vec<_> = old.collect();
    if old.is_empty() && hunk.line.is_some() && !lines.is_empty() {
        return Err("a number alone does not place it; give a line of context".into());
    }
    if let Some(at) =
        hunk.line.and_then(|line| line.checked_sub(1)).filter(|at| *at >= on_anchor && !old.is_empty())
        && lines.get(at..at.saturating_add(old.len())).is_some_and(|there| seek(there, &old, 0).is_some())
    {
        return Ok(at);
    }
    if old.is_empty() {
        return Ok(if hunk.anchors.is_empty() || hunk.is_at_end { lines.len() } else { from });
    }
    let at_end =
        hunk.is_at_end.then(|| seek(lines, &old, lines.len().saturating_sub(old.len()).max(from))).flatten();
    let found = at_end.or_else(|| seek(lines, &old, from)).or_else(|| seek(lines, &old, on_anchor));
    if let Some(found) = found {
        return Ok(found);
    }
    let cause = if seek(lines, &old, 0).is_some() {
        OUT_OF_ORDER.to_owned()
    } else if let Some(similar) = lookalikes::describe_passage(text, &old.join("\n")) {
        format!("its lines are not there exactly as whole lines, but {similar}")
    } else {
        let quoted = old[..old.len().min(MAX_QUOTED_LINES)].join("\n");
        format!("these lines are not there, so read the file again:\n{quoted}\n")
    };
    Err(cause.into())
}

fn seek(lines: &[&str], wanted: &[&str], from: usize) -> Option<usize> {
    TRIMS.iter().find_map(|trim| {
        let fits =
            |window: &[&str]| window.iter().zip(wanted).all(|(line, wanted)| trim(line) == trim(wanted));
        Some(from + lines[from..].windows(wanted.len()).position(fits)?)
    })
}
