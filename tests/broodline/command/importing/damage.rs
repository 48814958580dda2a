//! Files as people save them, files past the limits, and files that are damaged at random.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::CONFIG;
use super::state::{KEY, NOWHERE, SESSIONS, config, files, import, in_databases, in_files};
use crate::support::project::{Project, Running};
use crate::support::{assert_contains, skip};

#[tokio::test]
async fn a_config_comes_to_the_same_however_it_was_saved() {
    let mut rest = config(NOWHERE);
    let tools = std::mem::replace(&mut rest["tools"], json!({"$include": "parts/tools.json5"}));
    let project = in_files(&rest);
    let typed = project
        .read("claw/openclaw.json")
        .replace("\"baseUrl\"", "/* Mine. */ BaseURL")
        .replace("600", "'600',");
    project.write("claw/openclaw.json", format!("\u{feff}// Notes.\n\n{typed}\n").replace('\n', "\r\n"));
    let wide: Vec<_> = format!("\u{feff}{tools}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    project.write("claw/parts/tools.json5", wide);
    import(&project).await.succeeded();
    assert_eq!(project.read("broodline.toml"), CONFIG);
}

#[tokio::test]
async fn a_file_that_cannot_be_used_is_named_with_its_cause_and_nothing_is_written() {
    let cases = [
        ("openclaw.json", b"{\n  tools: {\n".to_vec(), "line 2: this is not valid JSON"),
        ("openclaw.json", b"{\n a: '\xe9' }".to_vec(), "line 2: this is not UTF-8"),
        ("openclaw.json", "[".repeat(100_000).into(), "nested over the limit of 100 levels"),
        (
            "openclaw.json",
            b"{$include: 'openclaw.json'}".to_vec(),
            "`$include` is over the limit of 10 levels",
        ),
        (
            "agents/main/agent/auth-profiles.json",
            format!("{{key: {KEY}}}").into(),
            "line 1: this is not valid JSON",
        ),
        ("state/openclaw.sqlite", [7; 5000].into(), "file is not a database"),
    ];
    for (name, bytes, cause) in cases {
        let project = in_files(&config(NOWHERE));
        project.write(&format!("claw/{name}"), bytes);
        let done = import(&project).await;
        done.failed(2, &[name, cause]);
        assert!(!done.stderr.contains(KEY));
        assert_eq!(fs::read_dir(project.path("")).unwrap().count(), 1);
    }
}

#[tokio::test]
async fn a_transcript_past_the_limit_stays_behind_until_it_is_mended() {
    let (project, name) = (in_files(&config(NOWHERE)), format!("{SESSIONS}/s0.jsonl"));
    let whole = project.read(&name);
    File::create(project.path(&name)).unwrap().set_len((256 << 20) + 1).unwrap();
    let parts = ["agent:main:main and its 2 subagent(s)", "s0.jsonl: it is over the limit of 256 MiB"];
    assert_contains(import(&project).await.succeeded(), &parts);
    project.write(&name, whole);
    assert_contains(import(&project).await.succeeded(), &["1 session(s), with 2 subagent(s)"]);
}

struct Random(u64);

impl Random {
    fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % end.max(1)
    }

    fn damage(&mut self, bytes: &mut Vec<u8>) {
        let at = self.below(bytes.len());
        let end = bytes.len().min(at + 1 + self.below(30));
        match self.below(8) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end)),
            2 => bytes[at..end].iter_mut().for_each(|byte| *byte = self.below(256) as u8),
            3 => {
                let pieces = ["\\", "\\ud800", "\"", "'", "/*", "//", "[", "}", "\n", "é", "${", "\0"];
                bytes.splice(at..at, pieces[self.below(pieces.len())].bytes());
            }
            _ => {
                let read: Result<Vec<Value>, _> =
                    serde_json::Deserializer::from_slice(bytes).into_iter().collect();
                if let Some(mut values) = read.ok().filter(|values| !values.is_empty()) {
                    let index = self.below(values.len());
                    self.replace_part(&mut values[index]);
                    *bytes = super::state::lines(&values).into();
                }
            }
        }
    }

    /// Damage that is still valid JSON exercises the code behind the parser.
    fn replace_part(&mut self, value: &mut Value) {
        let mut parts: Vec<_> = match value {
            Value::Object(object) => object.values_mut().collect(),
            Value::Array(items) => items.iter_mut().collect(),
            _ => Vec::new(),
        };
        if !parts.is_empty() && self.below(6) > 0 {
            let index = self.below(parts.len());
            return self.replace_part(parts[index]);
        }
        let odd = json!([null, true, 0, -1, 1e300, u64::MAX, "", "*", "a/b:c\n\u{7f}é", "e0", "agent:main:main", "compaction",
            "assistant", "toolResult", "é".repeat(300), [], [[]], [""], {}, {"": {}}]);
        *value = odd[self.below(odd.as_array().unwrap().len())].clone();
    }
}

/// `BROODLINE_TEST_MUTATIONS` asks for more rounds.
#[tokio::test]
async fn no_damage_makes_a_reader_panic_or_leaves_a_store_that_cannot_be_read() {
    let rounds = std::env::var("BROODLINE_TEST_MUTATIONS").map_or(20, |rounds| rounds.parse().unwrap());
    let mut imported = 0;
    for seed in 0..rounds {
        let mut dice = Random(seed);
        let project: Project =
            if seed % 4 == 0 { in_databases(&config(NOWHERE)).0 } else { in_files(&config(NOWHERE)) };
        let mut sources: Vec<_> = files(&project.path("claw")).into_iter().collect();
        sources.retain(|(path, _)| path.extension().is_some_and(|end| end != "md"));
        let (path, mut bytes) = sources[dice.below(sources.len())].clone();
        (0..=dice.below(2)).for_each(|_| dice.damage(&mut bytes));
        fs::write(path, bytes).unwrap();
        for (_, transcript) in sources.iter().filter(|(path, _)| path.ends_with("s0.jsonl")) {
            for copy in 0..10 {
                let mut bytes = transcript.clone();
                (0..=dice.below(4)).for_each(|_| dice.damage(&mut bytes));
                project.write(&format!("{SESSIONS}/copy-{copy}.jsonl"), bytes);
            }
        }
        let done = import(&project).await;
        if done.code == Some(0) {
            imported += project.rows().await.len();
        } else {
            assert!(
                done.code == Some(2) && done.stderr.contains("Nothing was imported"),
                "seed {seed}: {done:?}"
            );
        }
    }
    assert!(imported as u64 > rounds, "only {imported} sessions came over");
}

#[tokio::test]
async fn what_the_user_may_not_read_in_a_workspace_is_listed_and_the_rest_is_copied() {
    let project = in_files(&config(NOWHERE));
    project.write("claw/workspace/closed.md", "");
    project.write("claw/workspace/vault/inner.md", "");
    let set_mode = |mode| {
        for name in ["closed.md", "vault"] {
            fs::set_permissions(project.path("claw/workspace").join(name), fs::Permissions::from_mode(mode))
                .unwrap();
        }
    };
    set_mode(0);
    // Root ignores file permissions unless it drops that capability.
    let mut command = project.program("setpriv");
    if rustix::process::geteuid().is_root() {
        command.arg("--bounding-set=-dac_override,-dac_read_search");
    }
    command.args([env!("CARGO_BIN_EXE_broodline"), "import", "openclaw", "claw"]);
    let imported = Running::from(&mut command).finish().await;
    set_mode(0o700);
    if imported.stderr.starts_with("setpriv") {
        return skip(&imported.stderr);
    }
    assert_contains(imported.succeeded(), &["closed.md", "vault", "you may not read it"]);
    assert_eq!(project.read("from-openclaw/workspace/SOUL.md"), "Speak like a sailor.");
}
