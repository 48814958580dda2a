//! Finding where each hunk belongs. Lines that it only keeps stay byte for byte as the file has them.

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
    let body = text.trim_start_matches('\u{feff}');
    let lines: Vec<_> = body.split_inclusive('\n').collect();
    let line_end = if lines.first().is_some_and(|line| line.ends_with("\r\n")) { "\r\n" } else { "\n" };
    let (mut patched, mut next) = (Vec::<&str>::new(), 0);
    for (hunk, number) in hunks.iter().zip(1..) {
        let start = place(hunk, &lines, next)
            .map_err(|missing| format!("hunk {number} does not fit, so read the file again: {missing}"))?;
        patched.extend(&lines[next..start]);
        next = start;
        for line in &hunk.lines {
            match line {
                Line::Kept(_) => patched.push(lines[next]),
                Line::Removed(_) => {}
                Line::Added(text) => patched.push(text),
            }
            next += usize::from(!matches!(line, Line::Added(_)));
        }
    }
    patched.extend(&lines[next..]);
    let mut result = text[..text.len() - body.len()].to_owned();
    for (line, count) in patched.iter().zip(1..) {
        let needs_end =
            !line.ends_with('\n') && (count < patched.len() || body.is_empty() || body.ends_with('\n'));
        result.extend([*line, if needs_end { line_end } else { "" }]);
    }
    Ok(result)
}

/// The first place that fits, since hunks come in the order of the file.
fn place(hunk: &Hunk, lines: &[&str], mut from: usize) -> Result<usize, String> {
    let mut on_anchor = from;
    for anchor in &hunk.anchors {
        let found = seek(lines, &[anchor], from)
            .or_else(|| Some(from + lines[from..].iter().position(|line| line.contains(anchor))?));
        // Two hunks in one function may both name it.
        let is_behind = || lines[..from].iter().any(|line| line.contains(anchor));
        match found {
            Some(found) => (on_anchor, from) = (found, found + 1),
            None if is_behind() => {}
            None => return Err(format!("there is no line {anchor:?}")),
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
    found.ok_or_else(|| format!("these lines are not there:\n{}\n", old[..old.len().min(20)].join("\n")))
}

fn seek(lines: &[&str], wanted: &[&str], from: usize) -> Option<usize> {
    TRIMS.iter().find_map(|trim| {
        let fits =
            |window: &[&str]| window.iter().zip(wanted).all(|(line, wanted)| trim(line) == trim(wanted));
        Some(from + lines[from..].windows(wanted.len()).position(fits)?)
    })
}
