//! Names a session's branch, and words the commit of its work.

use crate::Spec;

const MAX_SUBJECT_CHARS: usize = 72;
const MAX_PARAGRAPH_CHARS: usize = 4_000;

pub(crate) fn branch(session: &Spec) -> String {
    let parts = session.label.iter().flat_map(|label| label.split(|c: char| !c.is_ascii_alphanumeric()));
    let slug: String =
        parts.filter(|word| !word.is_empty()).flat_map(|word| word.chars().chain(['-'])).take(40).collect();
    format!("broodline/{}{}", slug.to_lowercase(), session.id.short())
}

/// The subject is the start of the task. The body has the session's report, and the task if the subject cut it short.
pub(crate) fn commit_message(session: &Spec, report: Option<&str>) -> String {
    let task = printable(&session.task);
    let line = task.lines().next().unwrap_or_default();
    let sentence = line.split_once(". ").map_or(line, |(first, _)| first).trim_end_matches('.');
    let subject = match session.label.as_deref().map(|label| printable(label).replace('\n', " ")) {
        _ if session.is_worker || sentence.is_empty() => session.title(),
        Some(label) if !sentence.to_lowercase().contains(&label.to_lowercase()) => {
            format!("{label}: {sentence}")
        }
        _ => sentence.into(),
    };
    let subject = shortened(&subject, MAX_SUBJECT_CHARS);
    let rest_of_task = (!subject.ends_with(task.trim_end_matches('.'))).then(|| format!("Task: {task}"));
    let body = report.map(printable).into_iter().chain(rest_of_task).filter(|text| !text.is_empty());
    body.fold(subject.clone(), |message, text| {
        format!("{message}\n\n{}", shortened(&text, MAX_PARAGRAPH_CHARS))
    })
}

/// Git refuses a NUL, and `git log` would pass an escape on to the terminal.
fn printable(text: &str) -> String {
    text.trim().chars().filter(|c| !c.is_control() || matches!(c, '\n' | '\t')).collect()
}

/// Cuts between words where it can.
fn shortened(text: &str, max_chars: usize) -> String {
    if text.chars().count() <= max_chars {
        return text.into();
    }
    let start: String = text.chars().take(max_chars - 3).collect();
    let words = start.rsplit_once(' ').map(|(words, _)| words).filter(|words| words.len() > start.len() / 2);
    format!("{}...", words.unwrap_or(&start).trim_end())
}
