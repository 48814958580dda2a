//! `gc` on a file system that is really full.

use serde_json::json;

use crate::support::model_server::{Answer, ModelServer};
use crate::support::project::{Project, Running};
use crate::support::{assert_contains, skip};

/// The old tree is larger than the reserve, and its records are small, so deleting it in one transaction would not fit.
const SCRIPT: &str = r#"
mount -t tmpfs -o size=8m tmpfs disk
broodline() { "$0" --state disk/state "$@"; }
free() { df -k --output=avail disk | tail -n 1; }
"$0" --state roomy run old
"$0" --state roomy run --session chat idle
python3 -c "
import sqlite3
store = sqlite3.connect('roomy/store.db')
store.executemany('INSERT INTO log VALUES (1, 1, ?, 0, ?)', [(n, '[]' + ' ' * 900) for n in range(1000, 6000)])
store.commit()"
mkdir disk/state
cp roomy/store.db disk/state
broodline run --session kept recent
cat /dev/zero >disk/other 2>/dev/null || true
echo "before $(free)"
broodline run refused || echo "the run failed"
broodline gc --older-than 0 --keep-idle
test "$(free)" -gt 3000 && echo "the room is back"
broodline run --session chat more
"#;

#[tokio::test]
async fn gc_works_on_a_full_disk_and_gives_the_room_back() {
    let server =
        ModelServer::start(|seen| Answer::text(&format!("{} after {}", seen.last(), seen.replies()))).await;
    let project = Project::new(&server, "");
    std::fs::create_dir(project.path("disk")).unwrap();
    let in_namespace = async |script: &str| {
        let mut command = project.program("unshare");
        command.args(["-Urm", "sh", "-ec", script, env!("CARGO_BIN_EXE_broodline")]);
        Running::from(&mut command).finish().await
    };
    if in_namespace("mount -t tmpfs tmpfs disk; python3 -c 'import sqlite3'").await.code != Some(0) {
        return skip("this needs user namespaces and python3");
    }
    let finished = in_namespace(SCRIPT).await;
    let lines: Vec<_> = finished
        .succeeded()
        .lines()
        .skip(3)
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    assert_eq!(json!(lines), json!(["before 0", "the run failed", "the room is back", "more after 1"]));
    assert_contains(finished.stderr, &["broodline gc", "Removed 1 tree(s), and gave "]);
}
