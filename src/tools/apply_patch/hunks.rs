//! Finding where each hunk belongs. Lines that it only keeps stay byte for byte as the file has them.

use crate::tools::{line_ends, lookalikes};

#[derive(Default)]
pub(super) struct Hunk {
    /// Lines that it comes after, such as those of its class and its function.
    pub(super) anchors: Vec<String>,
    /// Where a unified diff's heading says that it begins. Models miscount, so the text must agree.
    pub(super) line: Option<usize>,
    pub(super) lines: Vec<Line>,
    pub(super) is_at_end: bool,
}

pub(super) enum Line {
    Kept(String),
    Removed(String),
    Added(String),
}

/// Ways to compare lines, the strictest first: models get white space wrong.
const TRIMS: [fn(&str) -> &str; 3] = [|line| line.trim_end_matches(['\r', '\n']), str::trim_end, str::trim];

pub(super) fn apply(text: &str, hunks: &[Hunk]) -> Result<String, String> {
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
        let start = place(hunk, text, &lines, next)
            .map_err(|missing| format!("hunk {number} does not fit: {missing}"))?;
        lines[next..start].iter().for_each(|line| push(line, last_end));
        next = start;
        for line in &hunk.lines {
            match line {
                Line::Kept(_) => push(lines[next], last_end),
                Line::Removed(_) => {}
                // It ends as the line does that it replaces or follows.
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

/// The first place that fits, since hunks come in the order of the file.
fn place(hunk: &Hunk, text: &str, lines: &[&str], mut from: usize) -> Result<usize, String> {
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
                return Err(match lookalikes::describe_passage(text, anchor) {
                    Some(description) => format!("there is no line {anchor:?}, but {description}"),
                    None => format!("there is no line {anchor:?}, so read the file again"),
                });
            }
        }
    }
    let old = hunk.lines.iter().filter_map(|line| {
        if let Line::Kept(text) | Line::Removed(text) = line { Some(text.as_str()) } else { None }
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
    found.ok_or_else(|| {
        if seek(lines, &old, 0).is_some() {
            return "its lines come before those of an earlier hunk or its own `@@` line; give hunks in the order of the file".into();
        }
        match lookalikes::describe_passage(text, &old.join("\n")) {
            Some(description) => format!("its lines are not there exactly as whole lines, but {description}"),
            None => format!(
                "these lines are not there, so read the file again:\n{}\n",
                old[..old.len().min(20)].join("\n")
            ),
        }
    })
}

fn seek(lines: &[&str], wanted: &[&str], from: usize) -> Option<usize> {
    TRIMS.iter().find_map(|trim| {
        let fits =
            |window: &[&str]| window.iter().zip(wanted).all(|(line, wanted)| trim(line) == trim(wanted));
        Some(from + lines[from..].windows(wanted.len()).position(fits)?)
    })
}
