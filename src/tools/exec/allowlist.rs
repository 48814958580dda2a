//! The commands that need no approval.
//!
//! This reads a small part of the shell's language: words, quotes, chains, pipes, subshells and substitutions. Whatever
//! else a command holds, it is not allowed, which only means that the user is asked.

use std::iter::Peekable;
use std::str::Chars;

use globset::{Glob, GlobMatcher};

const MAX_NESTING: usize = 16;
/// The redirections that write to no file.
const HARMLESS: [&str; 6] = [">&1", ">&2", ">/dev/null", "> /dev/null", "</dev/null", "< /dev/null"];
/// With one of these first, the next word is the command.
const RESERVED: [&str; 16] = [
    "!", "{", "}", "case", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if", "then",
    "until", "while",
];

#[derive(Clone, Debug, Default)]
pub(super) struct Allowlist(Vec<Vec<GlobMatcher>>);

/// `None` stands for a word whose text is known only once it has been expanded.
type Words = Vec<Option<String>>;

struct Reader<'a> {
    rest: Peekable<Chars<'a>>,
    commands: Vec<Words>,
}

impl Allowlist {
    pub(super) fn add(&mut self, beginning: &str) {
        let glob =
            |word: &str| Glob::new(&word.split('*').map(globset::escape).collect::<Vec<_>>().join("*")).ok();
        let words: Option<Vec<_>> =
            beginning.split_whitespace().map(|word| Some(glob(word)?.compile_matcher())).collect();
        self.0.extend(words.filter(|words| !words.is_empty()));
    }

    pub(super) fn allows(&self, command: &str) -> bool {
        let begins = |words: &Words, entry: &Vec<GlobMatcher>| {
            let matches = |(index, glob): (usize, &GlobMatcher)| match words.get(index) {
                _ if glob.glob().glob() == "*" && index + 1 == entry.len() => true,
                Some(Some(word)) => glob.is_match(word),
                _ => false,
            };
            entry.iter().enumerate().all(matches)
        };
        let mut reader = Reader { rest: command.chars().peekable(), commands: Vec::new() };
        reader.list(0).is_some()
            && reader.commands.iter().all(|words| self.0.iter().any(|entry| begins(words, entry)))
    }
}

impl Reader<'_> {
    /// Reads commands up to the end, or below the top up to a `)`.
    fn list(&mut self, depth: usize) -> Option<()> {
        let mut words = Words::new();
        loop {
            match self.rest.peek().copied().filter(|_| depth <= MAX_NESTING) {
                None => return self.close(&mut words).filter(|()| depth == 0),
                Some(')') => return self.rest.next().and(self.close(&mut words)).filter(|()| depth > 0),
                Some(' ' | '\t') => drop(self.rest.next()),
                // Bash takes `&>` for a redirection, and `((` for arithmetic.
                Some(_) if self.takes("&>") || self.takes("((") => return None,
                Some(';' | '&' | '|' | '\n') => self.rest.next().and(self.close(&mut words))?,
                Some('(') if words.is_empty() => self.rest.next().and_then(|_| self.list(depth + 1))?,
                Some('#') if depth == 0 => while self.rest.next_if(|c| *c != '\n').is_some() {},
                Some(_) if self.is_at_redirection() => {
                    self.rest.next_if(char::is_ascii_digit);
                    HARMLESS.iter().find(|redirection| self.takes(redirection))?;
                    self.rest.peek().is_none_or(|next| " \t\n;&|)".contains(*next)).then_some(())?;
                }
                Some('(' | '#') => return None,
                Some(_) => words.push(self.word(depth)?),
            }
        }
    }

    fn close(&mut self, words: &mut Words) -> Option<()> {
        let is_plain = |name: &String| !name.contains('=') && !RESERVED.contains(&name.as_str());
        if let Some(name) = words.first() {
            name.as_ref().filter(|name| is_plain(name))?;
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
        let (mut text, mut is_known, mut is_quoted) = (String::new(), true, false);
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
                '*' | '?' | '[' | '{' | '~' if !is_quoted => is_known = false,
                _ => text.push(c),
            }
        }
        (!is_quoted).then_some(is_known.then_some(text))
    }

    fn expansion(&mut self, opener: char, depth: usize) -> Option<()> {
        let is_in_name = |c: &char| c.is_ascii_alphanumeric() || *c == '_';
        match (opener, *self.rest.peek()?) {
            // Shells differ on quotes and backslashes in there.
            ('`', _) => {
                let inner: String =
                    std::iter::from_fn(|| self.rest.next_if(|c| !"`\\\"'#".contains(*c))).collect();
                let mut reader = Reader { rest: inner.chars().peekable(), commands: Vec::new() };
                self.rest.next_if_eq(&'`').and(reader.list(0))?;
                self.commands.extend(reader.commands);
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

#[cfg(test)]
mod tests {
    use super::Allowlist;

    fn allows(command: &str) -> bool {
        let mut list = Allowlist::default();
        ["ls", "echo", "git status", "cargo test *", "scripts/check-*"]
            .iter()
            .for_each(|entry| list.add(entry));
        list.allows(command)
    }

    #[test]
    fn a_command_is_allowed_if_every_part_begins_as_an_entry_does() {
        let commands = [
            "ls",
            "'git' \"status\" --short",
            "cargo test",
            "scripts/check-style src/*.rs",
            "ls && echo a || echo b; ls | echo\nls &",
            "echo $(ls; git status) \"$(echo \"a)\")\" `ls`",
            "(ls; (echo a)) 2>&1 >/dev/null",
            "echo '$(rm x); `rm x` > y' \\; rm $HOME ${HOME} a#b # ; rm x",
        ];
        commands.iter().for_each(|command| assert!(allows(command), "{command}"));
    }

    #[test]
    fn no_other_part_gets_by() {
        let tails = [
            "; rm x",
            "&& rm x",
            "|| rm x",
            "| rm x",
            "& rm x",
            "\nrm x",
            "# \nrm x",
            "a#b; rm x",
            "$(rm x)",
            "\"$(rm x)\"",
            "`rm x`",
            "\"`rm x`\"",
            "\"'$(rm x)'\"",
            "$(echo $(rm x))",
            "`echo \\`rm x\\``",
            "${a:-$(rm x)}",
            "$((a))",
            "$[a]",
            "$\\\n(rm x)",
            "<(rm x)",
            "> x",
            ">> x",
            "2> x",
            "&> x",
            ">&1x",
            ">/dev/nullx",
            ">/dev/null/../x",
            "< x",
            "<<E\na\nE",
            "() { rm x; }; ls",
            "$'\\''; rm x #'",
            "\\\\; rm x",
            "'",
            "\"",
            "$(ls",
            ")",
            "$(ls # )\nrm x)",
        ];
        tails.iter().for_each(|tail| assert!(!allows(&format!("ls {tail}")), "{tail}"));
        for command in [
            "lsof",
            "git",
            "git push",
            "git $A",
            "git stat*",
            "A=b ls",
            "$A",
            "l?",
            "./ls",
            "! rm x",
            "(rm x)",
            "((a))",
            "ls\r",
        ] {
            assert!(!allows(command), "{command}");
        }
        assert!(!allows(&format!("{}ls{}", "echo $(".repeat(10_000), ")".repeat(10_000))));
    }
}
