//! The commands that need no approval.
//!
//! This reads a small part of the shell's language: words, quotes, chains, pipes, subshells and substitutions. Whatever
//! else a command holds, it is not allowed, which only means that the user is asked. The part that it reads means the
//! same to bash as to a POSIX shell.

use std::iter::Peekable;
use std::path::Path;
use std::str::Chars;

use globset::{Glob, GlobMatcher};

const MAX_NESTING: usize = 16;
/// The redirections that write to no file.
const HARMLESS: [&str; 6] = [">&1", ">&2", ">/dev/null", "> /dev/null", "</dev/null", "< /dev/null"];
/// With one of these first, the next word is the command.
const RESERVED: [&str; 22] = [
    "!", "[[", "]]", "{", "}", "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for",
    "function", "if", "in", "select", "then", "time", "until", "while",
];
/// Builtins that take the name of a variable. Bash runs any substitution in its subscript, even a quoted one.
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
const CHANGE_FOLDER: [&str; 3] = ["cd", "popd", "pushd"];

#[derive(Clone, Debug, Default)]
pub(super) struct Allowlist(Vec<Vec<Pattern>>);

/// One word of an entry.
#[derive(Clone, Debug)]
struct Pattern {
    text: String,
    /// One for each part between slashes, so that no `*` can cross one.
    parts: Vec<GlobMatcher>,
}

/// `None` stands for a word whose text is known only once it has been expanded.
type Words = Vec<Option<String>>;

struct Reader<'a> {
    rest: Peekable<Chars<'a>>,
    commands: Vec<Words>,
}

impl Allowlist {
    pub(super) fn add(&mut self, beginning: &str) {
        let words: Option<Vec<_>> = beginning.split_whitespace().map(Pattern::new).collect();
        self.0.extend(words.filter(|words| !words.is_empty()));
    }

    /// Whether the command needs no approval when it starts in this folder.
    pub(super) fn allows(&self, command: &str, folder: &Path) -> bool {
        let mut reader = Reader { rest: command.chars().peekable(), commands: Vec::new() };
        if reader.list(0).is_none() {
            return false;
        }
        let changes_folder =
            |words: &Words| words[0].as_deref().is_some_and(|name| CHANGE_FOLDER.contains(&name));
        let folder = Some(folder).filter(|_| !reader.commands.iter().any(changes_folder));
        let begins = |words: &Words, entry: &Vec<Pattern>| {
            entry.iter().enumerate().all(|(index, pattern)| match words.get(index) {
                // Any arguments may follow an entry, so a last `*` adds nothing.
                _ if pattern.text == "*" && index + 1 == entry.len() => true,
                Some(Some(word)) => pattern.matches(word) && pattern.contains_target(word, folder),
                _ => false,
            })
        };
        reader.commands.iter().all(|words| self.0.iter().any(|entry| begins(words, entry)))
    }
}

impl Pattern {
    fn new(text: &str) -> Option<Self> {
        let compile = |part: &str| {
            let literals: Vec<_> =
                part.split('*').map(|it| globset::escape(it).replace('\\', "\\\\")).collect();
            Some(Glob::new(&literals.join("*")).ok()?.compile_matcher())
        };
        Some(Self { text: text.into(), parts: text.split('/').map(compile).collect::<Option<_>>()? })
    }

    fn matches(&self, word: &str) -> bool {
        let part_matches = |((glob, written), part): ((&GlobMatcher, &str), &str)| {
            if !written.contains('*') {
                return written == part;
            }
            let adds_dots = part.matches("..").count() > written.matches("..").count() || part == "..";
            let names_no_entry = self.parts.len() > 1 && matches!(part, "" | ".");
            glob.is_match(part) && !adds_dots && !names_no_entry
        };
        word.split('/').count() == self.parts.len()
            && self.parts.iter().zip(self.text.split('/')).zip(word.split('/')).all(part_matches)
    }

    /// Whether the word, with its links followed, stays within the folder that comes before the first `*`. A relative
    /// word cannot be followed if the command's own folder is not known.
    fn contains_target(&self, word: &str, folder: Option<&Path>) -> bool {
        let Some((fixed, _)) = self.text.split_once('*').filter(|_| self.parts.len() > 1) else {
            return true;
        };
        let Some(folder) = folder.or(word.starts_with('/').then_some(Path::new("/"))) else { return false };
        let top = folder.join(&fixed[..fixed.rfind('/').map_or(0, |slash| slash + 1)]);
        let path = folder.join(word);
        let mut below_top = path.ancestors().take_while(|ancestor| *ancestor != top);
        match below_top.find(|ancestor| ancestor.symlink_metadata().is_ok()) {
            Some(existing) => {
                matches!((existing.canonicalize(), top.canonicalize()), (Ok(real), Ok(top)) if real.starts_with(&top))
            }
            None => true,
        }
    }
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

impl Reader<'_> {
    /// Reads commands up to the end, or below the top up to a `)`.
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
        let (mut text, mut is_known, mut is_quoted) = (String::new(), true, false);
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
    use std::os::unix::fs::symlink;
    use std::path::Path;

    use super::Allowlist;

    fn allows_in(folder: &Path, entries: &[&str], command: &str) -> bool {
        let mut list = Allowlist::default();
        entries.iter().for_each(|entry| list.add(entry));
        list.allows(command, folder)
    }

    fn allows(command: &str) -> bool {
        let entries = ["ls", "echo", "git status", "cargo test *", "scripts/check-*"];
        allows_in(Path::new("/nonexistent"), &entries, command)
    }

    #[test]
    fn a_star_stays_within_its_folder() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        std::fs::create_dir_all(path("scripts")).unwrap();
        std::fs::create_dir_all(path("elsewhere")).unwrap();
        std::fs::create_dir_all(path("tools")).unwrap();
        std::fs::write(path("scripts/build"), "").unwrap();
        std::fs::write(path("elsewhere/run"), "").unwrap();
        symlink("build", path("scripts/alias")).unwrap();
        symlink("../elsewhere/run", path("scripts/escape")).unwrap();
        symlink("../elsewhere/new", path("scripts/dangling")).unwrap();
        symlink("../elsewhere", path("tools/escape")).unwrap();
        let entries =
            ["scripts/*", "tools/*/run", "make --directory=*", "git * --help", "cd", "cat scripts/*"];
        let allows = |command| allows_in(folder.path(), &entries, command);
        for command in
            ["scripts/build ../x", "scripts/alias", "tools/a/run", "make --directory=src", "git log --help"]
        {
            assert!(allows(command), "{command}");
        }
        for command in [
            "scripts/../elsewhere/run",
            "scripts/'..'/elsewhere/run",
            "scripts/.\\./elsewhere/run",
            "scripts/sub/run",
            "scripts/.?/elsewhere/run",
            "scripts/escape",
            "scripts/dangling",
            "tools/../run",
            "tools/./run",
            "tools//run",
            "tools/escape/run",
            "make --directory=..",
            "make --directory=/etc",
            "git a/b --help",
            "cat scripts/..",
            "cat scripts/.*",
            "cat scripts/escape",
            "cd elsewhere && scripts/build",
        ] {
            assert!(!allows(command), "{command}");
        }
    }

    #[test]
    fn what_bash_reads_differently_is_not_allowed() {
        let entries = ["ls", "printf", "test", "read", "let", "time", "coproc", "command"];
        let allows = |command| allows_in(Path::new("/nonexistent"), &entries, command);
        for command in
            ["ls HEAD@{1} '{a,b}' {}", "printf %s $HOME", "test -f x", "command -v let", "ls a>/dev/null"]
        {
            assert!(allows(command), "{command}");
        }
        for command in [
            "ls {a,b}",
            "ls {1..9}",
            "ls $'a'",
            "ls $\"a\"",
            "ls >(ls)",
            "ls |& ls",
            "ls &>>/dev/null",
            "ls <<< a",
            "ls ${a[0]}",
            "ls ${!a}",
            "ls ${a@P}",
            "ls ${ ls; }",
            "ls @(a)",
            "ls {PATH}>/dev/null; ls",
            "ls 12>/dev/null",
            "[[ a ]]",
            "time rm x",
            "coproc rm x",
            "printf -v 'a[$(rm x)]' b",
            "printf $A 'a[$(rm x)]' b",
            "test -v 'a[$(rm x)]'",
            "command -p test -v 'a[$(rm x)]'",
            "read 'a[$(rm x)]'",
            "let 'a[$(rm x)]'",
        ] {
            assert!(!allows(command), "{command}");
        }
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
