//! Better tips than clap's own, for the usual mistakes on the command line.

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Command, Error};

/// Other programs' words for our commands.
const SYNONYMS: [(&str, &[&str]); 2] =
    [("tree", &["status", "ls", "list", "ps"]), ("kill", &["stop", "cancel", "abort"])];

pub(crate) fn improve(mut error: Error, root: &Command) -> Error {
    let command = std::env::args_os().skip(1).find_map(|word| root.find_subcommand(word));
    let text_of = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    match (error.kind(), command) {
        (ErrorKind::InvalidSubcommand, _) if command.is_none() => {
            if let Some(meant) = command_meant(&text_of(ContextKind::InvalidSubcommand), root) {
                error.insert(ContextKind::SuggestedSubcommand, ContextValue::String(meant.into()));
            }
        }
        (ErrorKind::UnknownArgument, Some(command)) => {
            let given = text_of(ContextKind::InvalidArg);
            if let Some(tip) = argument_tip(&given, command) {
                error.remove(ContextKind::SuggestedArg);
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
            } else if given.starts_with("--") && !given.contains(' ') && !command.has_subcommands() {
                // Clap's tip is to pass it as text after `--`, but it was meant as a flag.
                error.remove(ContextKind::Suggested);
            }
        }
        _ => {}
    }
    error
}

fn command_meant<'a>(given: &str, root: &'a Command) -> Option<&'a str> {
    if let Some(&(name, _)) = SYNONYMS.iter().find(|(_, words)| words.contains(&given)) {
        return Some(name);
    }
    root.get_subcommands().map(Command::get_name).find(|name| strsim::damerau_levenshtein(given, name) == 1)
}

fn argument_tip(given: &str, command: &Command) -> Option<&'static str> {
    let has_flag = |name: &str| command.get_arguments().any(|argument| argument.get_long() == Some(name));
    match given {
        "-v" | "--verbose" | "--debug" => Some("for more detail, set BROODLINE_LOG=debug"),
        "-m" if has_flag("model") => Some("use --model"),
        "--json" if has_flag("format") => Some("use --format; its default is JSON lines"),
        _ if !given.starts_with('-') => Some("if it is part of a text or a pattern, put that in quotes"),
        _ => None,
    }
}
