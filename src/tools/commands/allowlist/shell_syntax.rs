//! Splits a command line into the simple commands that it would run.
//!
//! This parses a small part of the shell's language: words, quotes, chains, pipes, subshells and substitutions. That
//! part means the same to bash as to a POSIX shell. Anything else fails to parse, so the user is asked for approval.

use std::iter::Peekable;
use std::str::Chars;

const MAX_NESTING: usize = 16;
/// The redirections that write to no file.
const HARMLESS_REDIRECTIONS: [&str; 6] =
    [">&1", ">&2", ">/dev/null", "> /dev/null", "</dev/null", "< /dev/null"];
/// With one of these first, the next word is the command.
const RESERVED_WORDS: [&str; 22] = [
    "!", "[[", "]]", "{", "}", "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for",
    "function", "if", "in", "select", "then", "time", "until", "while",
];
/// These builtins take a variable's name. Bash runs any substitution in its subscript, even a quoted one.
const TAKE_VARIABLES: [&str; 12] = [
    "declare",
    "export",
    "getopts",
    "let",
    "local",
    "mapfile",
    "read",
    "readarray",
    "readonly",
    "typeset",
    "unset",
    "wait",
];

/// `None` stands for a word whose text is known only once it has been expanded.
pub(super) type Words = Vec<Option<String>>;

struct Parser<'a> {
    rest: Peekable<Chars<'a>>,
    commands: Vec<Words>,
}

/// The words of every command that this line runs, or `None` if it uses syntax that is not understood.
pub(super) fn simple_commands(line: &str) -> Option<Vec<Words>> {
    let mut parser = Parser { rest: line.chars().peekable(), commands: Vec::new() };
    parser.list(0)?;
    Some(parser.commands)
}

/// Whether bash would take one of these arguments for the name of a variable, and so evaluate its subscript.
fn names_a_variable(name: &str, arguments: &[Option<String>]) -> bool {
    let may_be_option_v = |word: &Option<String>| word.as_ref().is_none_or(|word| word.starts_with("-v"));
    match name {
        "printf" => arguments.first().is_some_and(may_be_option_v),
        "test" | "[" => arguments.iter().any(may_be_option_v),
        "builtin" | "command" => match arguments.split_first() {
            Some((Some(next), rest)) if next.starts_with('-') => next != "-v" && names_a_variable(name, rest),
            Some((Some(next), rest)) => names_a_variable(next, rest),
            first => first.is_some(),
        },
        _ => TAKE_VARIABLES.contains(&name) && !arguments.is_empty(),
    }
}

impl Parser<'_> {
    /// Parses commands up to the end of the input, or up to a `)` if it is nested.
    fn list(&mut self, depth: usize) -> Option<()> {
        let mut words = Words::new();
        loop {
            match self.rest.peek().copied().filter(|_| depth <= MAX_NESTING) {
                None => return self.close(&mut words).filter(|()| depth == 0),
                Some(')') => return self.rest.next().and(self.close(&mut words)).filter(|()| depth > 0),
                Some(' ' | '\t') => drop(self.rest.next()),
                // Bash takes `&>` and `|&` for redirections, and `((` for arithmetic.
                Some(_) if self.takes("&>") || self.takes("|&") || self.takes("((") => return None,
                Some(';' | '&' | '|' | '\n') => self.rest.next().and(self.close(&mut words))?,
                Some('(') if words.is_empty() => self.rest.next().and_then(|_| self.list(depth + 1))?,
                Some('#') if depth == 0 => while self.rest.next_if(|c| *c != '\n').is_some() {},
                Some(_) if self.is_at_redirection() => {
                    self.rest.next_if(char::is_ascii_digit);
                    HARMLESS_REDIRECTIONS.iter().find(|redirection| self.takes(redirection))?;
                    self.rest.peek().is_none_or(|next| " \t\n;&|)".contains(*next)).then_some(())?;
                }
                Some('(' | '#') => return None,
                Some(_) => words.push(self.word(depth)?),
            }
        }
    }

    fn close(&mut self, words: &mut Words) -> Option<()> {
        let is_plain = |name: &String| !name.contains('=') && !RESERVED_WORDS.contains(&name.as_str());
        if let Some((name, arguments)) = words.split_first() {
            name.as_ref().filter(|name| is_plain(name) && !names_a_variable(name, arguments))?;
            self.commands.push(std::mem::take(words));
        }
        Some(())
    }

    fn is_at_redirection(&self) -> bool {
        let mut ahead = self.rest.clone();
        ahead.next_if(char::is_ascii_digit);
        matches!(ahead.next(), Some('<' | '>'))
    }

    fn takes(&mut self, text: &str) -> bool {
        let mut ahead = self.rest.clone();
        let is_next = text.chars().all(|c| ahead.next() == Some(c));
        if is_next {
            self.rest = ahead;
        }
        is_next
    }

    fn word(&mut self, depth: usize) -> Option<Option<String>> {
        let mut text = String::new();
        let mut is_known = true;
        let mut is_quoted = false;
        // Bash expands unquoted braces that hold a list or a range.
        let mut brace_at = None;
        while let Some(c) = self.rest.next_if(|c| is_quoted || !" \t\n;&|()<>".contains(*c)) {
            match c {
                '"' => is_quoted = !is_quoted,
                '\'' if !is_quoted => {
                    text.extend(std::iter::from_fn(|| self.rest.next_if(|c| *c != '\'')));
                    self.rest.next()?;
                }
                // A line that is continued could split any operator in two.
                '\\' => match self.rest.next().filter(|next| *next != '\n')? {
                    next if is_quoted && !"$`\"\\".contains(next) => text.extend([c, next]),
                    next => text.push(next),
                },
                '$' | '`' => {
                    self.expansion(c, depth)?;
                    is_known = false;
                }
                '{' if !is_quoted => {
                    brace_at.get_or_insert(text.len());
                    is_known = false;
                }
                '*' | '?' | '[' | '~' if !is_quoted => is_known = false,
                _ => text.push(c),
            }
        }
        let is_expanded = brace_at.is_some_and(|at| text[at..].contains(',') || text[at..].contains(".."));
        // To bash, `{name}>` sets a variable and `12>` names a descriptor.
        let joins_redirection = matches!(self.rest.peek(), Some('<' | '>'))
            && (brace_at.is_some() || text.bytes().all(|byte| byte.is_ascii_digit()));
        (!is_quoted && !is_expanded && !joins_redirection).then_some(is_known.then_some(text))
    }

    fn expansion(&mut self, opener: char, depth: usize) -> Option<()> {
        let is_in_name = |c: &char| c.is_ascii_alphanumeric() || *c == '_';
        match (opener, *self.rest.peek()?) {
            // Shells disagree about quotes and backslashes inside backticks, so those are refused.
            ('`', _) => {
                let inner: String =
                    std::iter::from_fn(|| self.rest.next_if(|c| !"`\\\"'#".contains(*c))).collect();
                self.rest.next_if_eq(&'`')?;
                self.commands.extend(simple_commands(&inner)?);
                Some(())
            }
            (_, '(') if !self.takes("((") => self.rest.next().and_then(|_| self.list(depth + 1)),
            (_, '{') => {
                self.rest.next();
                while self.rest.next_if(is_in_name).is_some() {}
                self.rest.next_if_eq(&'}').map(drop)
            }
            (_, next) => (is_in_name(&next) || next == '?').then_some(()),
        }
    }
}
