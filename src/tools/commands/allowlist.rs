//! The allowlist of command prefixes that need no approval.

mod shell_syntax;

use std::path::Path;

use globset::{Glob, GlobMatcher};

use self::shell_syntax::{Words, simple_commands};

const CHANGE_DIR: [&str; 3] = ["cd", "popd", "pushd"];

#[derive(Clone, Debug, Default)]
pub(super) struct Allowlist(Vec<Vec<Pattern>>);

/// One word of an entry.
#[derive(Clone, Debug)]
struct Pattern {
    text: String,
    /// A glob for each part between slashes, so that no `*` can cross one.
    parts: Vec<GlobMatcher>,
}

impl Allowlist {
    pub(super) fn add(&mut self, prefix: &str) {
        let words: Option<Vec<_>> = prefix.split_whitespace().map(Pattern::new).collect();
        self.0.extend(words.filter(|words| !words.is_empty()));
    }

    /// Whether the command needs no approval when it starts in this directory.
    pub(super) fn allows(&self, command: &str, dir: &Path) -> bool {
        let Some(commands) = simple_commands(command) else { return false };
        let changes_dir = |words: &Words| words[0].as_deref().is_some_and(|name| CHANGE_DIR.contains(&name));
        let dir = Some(dir).filter(|_| !commands.iter().any(changes_dir));
        let begins = |words: &Words, entry: &Vec<Pattern>| {
            entry.iter().enumerate().all(|(index, pattern)| match words.get(index) {
                // Any arguments may follow an entry, so a last `*` adds nothing.
                _ if pattern.text == "*" && index + 1 == entry.len() => true,
                Some(Some(word)) => pattern.matches(word) && pattern.contains_target(word, dir),
                _ => false,
            })
        };
        commands.iter().all(|words| self.0.iter().any(|entry| begins(words, entry)))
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

    /// Whether the word, with its links followed, stays within the directory that comes before the first `*`. A
    /// relative word cannot be followed if the command's own directory is not known.
    fn contains_target(&self, word: &str, dir: Option<&Path>) -> bool {
        let Some((fixed, _)) = self.text.split_once('*').filter(|_| self.parts.len() > 1) else {
            return true;
        };
        let Some(dir) = dir.or(word.starts_with('/').then_some(Path::new("/"))) else { return false };
        let top = dir.join(&fixed[..fixed.rfind('/').map_or(0, |slash| slash + 1)]);
        let path = dir.join(word);
        let mut below_top = path.ancestors().take_while(|ancestor| *ancestor != top);
        match below_top.find(|ancestor| ancestor.symlink_metadata().is_ok()) {
            Some(existing) => {
                matches!((existing.canonicalize(), top.canonicalize()), (Ok(real), Ok(top)) if real.starts_with(&top))
            }
            None => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::path::Path;

    use super::Allowlist;

    fn allows_in(dir: &Path, entries: &[&str], command: &str) -> bool {
        let mut list = Allowlist::default();
        entries.iter().for_each(|entry| list.add(entry));
        list.allows(command, dir)
    }

    fn allows(command: &str) -> bool {
        let entries = ["ls", "echo", "git status", "cargo test *", "scripts/check-*"];
        allows_in(Path::new("/nonexistent"), &entries, command)
    }

    #[test]
    fn a_star_stays_within_its_dir() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name| dir.path().join(name);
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
        let allows = |command| allows_in(dir.path(), &entries, command);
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
