//! Reduces the ways in which hosts spell a model's id to one name.

/// Returns the name that a model has at every host, such as `claude-sonnet-4-5` for
/// `us.anthropic.claude-sonnet-4-5-20250929-v1:0`, `claude-sonnet-4-5@20250929` and
/// `anthropic/claude-sonnet-4.5:online`.
pub(super) fn plain_name(id: &str) -> String {
    let id = id.rsplit('/').next().unwrap_or(id).to_lowercase();
    let mut name = id.split([':', '@']).next().unwrap_or_default();
    // Bedrock puts a region and a vendor before the name, and a revision after it.
    while let Some((prefix, rest)) = name.split_once('.')
        && !prefix.contains(|c: char| c.is_ascii_digit())
    {
        name = rest.strip_suffix("-v1").unwrap_or(rest);
    }
    let mut parts: Vec<_> = name.split(['-', '.', '_']).collect();
    let is_digits =
        |part: &str, length| part.len() == length && part.bytes().all(|byte| byte.is_ascii_digit());
    let date_parts = match parts[..] {
        [_, .., date] if is_digits(date, 8) => 1,
        [_, .., year, month, day] if is_digits(year, 4) && is_digits(month, 2) && is_digits(day, 2) => 3,
        _ => 0,
    };
    parts.truncate(parts.len() - date_parts);
    // Gateways put names of their own before these, as in `databricks-claude-opus-5`. A fine-tune of an open model may
    // be named after one too, as in `qwen3-8b-claude-distill`, but its base has a number.
    let start = parts.iter().position(|part| matches!(*part, "claude" | "gemini" | "gpt"));
    let start = start.filter(|start| !parts[..*start].concat().contains(|c: char| c.is_ascii_digit()));
    parts[start.unwrap_or(0)..].join("-")
}

/// Parses the version in a plain name, such as 4.6 in `claude-opus-4-6`.
pub(super) fn version(name: &str) -> Option<(u32, u32)> {
    let mut parts = name.split('-').skip_while(|part| !part.contains(|c: char| c.is_ascii_digit()));
    let major = parts.next()?.trim_matches(char::is_alphabetic).parse().ok()?;
    let minor = parts.next().filter(|part| part.len() <= 2).and_then(|part| part.parse().ok());
    // Azure writes GPT-3.5 as 35.
    Some(if major == 35 { (3, 5) } else { (major, minor.unwrap_or(0)) })
}
