//! The built-in tools, called with the arguments of other agents' tools.

use std::fs;

use broodline::tools::Workspace;
use serde_json::json;

use crate::support::assert_contains;
use crate::support::caller::Caller;

#[tokio::test]
async fn another_agents_arguments_do_what_our_own_do() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("sub")).unwrap();
    fs::write(dir.path().join("sub/a.txt"), "one\nTwo\nthree\ntwo\ntwo\n").unwrap();
    let mut caller = Caller::in_workspace(&Workspace::new(dir.path())).await;
    let pairs = [
        (
            "read",
            json!({"file_path": "sub/a.txt", "start_line": "2", "end_line": 3}),
            json!({"path": "sub/a.txt", "offset": 2, "limit": 2}),
        ),
        (
            "find",
            json!({"pattern": "*.txt", "dir_path": "sub", "limit": ""}),
            json!({"pattern": "*.txt", "path": "sub"}),
        ),
        (
            "grep",
            json!({"pattern": "TWO", "path": "", "glob": "", "-i": "true", "head_limit": "2"}),
            json!({"pattern": "TWO", "ignoreCase": true, "limit": 2}),
        ),
        (
            "exec",
            json!({"cmd": "ls", "cwd": "sub", "description": "List", "timeout_ms": 60_000}),
            json!({"command": "ls", "workdir": "sub"}),
        ),
        (
            "exec",
            json!({"command": ["echo", "it's; $HOME"], "workdir": ""}),
            json!({"command": r#"echo "it's; \$HOME""#}),
        ),
    ];
    for (tool, theirs, ours) in pairs {
        let expected = caller.call(tool, ours).await.unwrap();
        assert_eq!(caller.call(tool, theirs).await, Ok(expected));
    }
}

#[tokio::test]
async fn a_single_replacement_needs_no_list_and_may_apply_everywhere() {
    let dir = tempfile::tempdir().unwrap();
    let mut caller = Caller::in_workspace(&Workspace::new(dir.path())).await;
    caller
        .call("write", json!({"file_path": "a.txt", "content": "a\r\nb\r\nc\r\na\r\nb\r\n"}))
        .await
        .unwrap();
    caller
        .call(
            "edit",
            json!({"file_path": "a.txt", "old_string": "c", "new_string": "", "instruction": "Cut"}),
        )
        .await
        .unwrap();
    let edit =
        |all: bool| json!({"path": "a.txt", "old_string": "a\nb", "new_string": "x", "replace_all": all});
    assert_contains(caller.call("edit", edit(false)).await.unwrap_err(), &["more than once"]);
    caller.call("edit", edit(true)).await.unwrap();
    assert_eq!(fs::read_to_string(dir.path().join("a.txt")).unwrap(), "x\r\n\r\nx\r\n");
}
