//! What test suites and everyday commands need of a sandbox, and when a failure is blamed on it.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::Fixture;
use super::secrets::as_user;
use crate::support::assert_contains;
use crate::support::caller::Caller;

pub(super) async fn commands_run_in_bash(fixture: Fixture) {
    let command = "mkdir -p p/{a,b}; echo A=1 > e; source ./e; [[ -d p/b ]] && cat <(echo $A)";
    assert_eq!(fixture.caller().await.exec(command).await.unwrap(), "1\n");
}

pub(super) async fn a_call_gets_more_memory_up_to_the_cap(fixture: Fixture) {
    let mut caller = Caller::in_workspace(&fixture.workspace().max_memory(1 << 30)).await;
    for (asked, kibibytes) in [(1, 512 << 10), (700, 700 << 10), (u64::MAX, 1 << 20)] {
        let limit = caller.call("exec", json!({"command": "ulimit -d", "memoryMb": asked})).await;
        assert_eq!(limit.unwrap(), format!("{kibibytes}\n"));
    }
    let too_much = json!({"command": "python3 -c 'bytearray(2 << 30)'", "memoryMb": 4096});
    assert_contains(caller.call("exec", too_much).await.unwrap_err(), &["1024 MiB", "`[exec] memory`"]);
}

pub(super) async fn a_subagent_has_a_loopback_shared_memory_and_terminals_of_its_own(fixture: Fixture) {
    let mut caller = fixture.caller().await;
    caller.descend().await;
    let scripts = [
        "import socket; server = socket.create_server(('127.0.0.1', 0)); socket.create_connection(server.getsockname())",
        "import multiprocessing; multiprocessing.Pool(2).map(abs, [1])",
        "import os; os.openpty()",
    ];
    for script in scripts {
        caller.exec(&format!("python3 -c \"{script}\"")).await.unwrap();
    }
    let name = format!("/dev/shm/broodline-test-{}", std::process::id());
    caller.exec(&format!("echo > {name}")).await.unwrap();
    assert!(!std::path::Path::new(&name).exists());
}

pub(super) async fn a_command_has_no_privilege_and_sees_only_its_own_processes(fixture: Fixture) {
    let mut caller = fixture.caller().await;
    let status = caller.exec("grep -E '^(CapPrm|CapEff|NoNewPrivs)' /proc/self/status | cut -f2").await;
    assert_eq!(status.unwrap(), "0000000000000000\n0000000000000000\n1\n");
    if fixture.sandbox.name() == Some("docker") {
        caller.exec("grep -aq broodline-ready /proc/1/cmdline").await.unwrap();
    } else {
        assert_eq!(caller.exec("echo /proc/[0-9]*").await.unwrap(), "/proc/1 /proc/2\n");
    }
    caller.exec("test ! -w /proc/sys/kernel/core_pattern").await.unwrap();
    assert_eq!(caller.exec("kill -TERM $$; sleep 1").await.unwrap_err(), "[Failed with exit status: 143.]");
    if fixture.sandbox.name() == Some("namespaces") {
        assert_contains(caller.exec("unshare --user true").await.unwrap_err(), &["unshare failed"]);
    }
}

pub(super) async fn only_a_failure_that_the_sandbox_caused_is_blamed_on_it(fixture: Fixture) {
    fixture.project.write("private/file", "");
    fixture.project.write("shown/file", "");
    fixture.project.write("work/script", "#!/bin/sh");
    std::fs::set_permissions(fixture.project.path("work/script"), PermissionsExt::from_mode(0o644)).unwrap();
    let sandbox = fixture.sandbox.clone().read(fixture.project.path("shown"));
    let mut caller = Caller::in_workspace(&fixture.workspace().sandbox(sandbox)).await;
    caller.descend().await;
    let mut innocent = vec![
        "cat nosuchfile",
        "cat ../private/nosuchfile",
        "cat $TMPDIR/nosuchfile",
        "python3 -c 'open(\"/usr/nosuchfile\")'",
        "touch nosuchfolder/file",
        "./script",
        "echo 'test_allocator failed: unreachable code'; exit 1",
        "echo 'Read-only file system; out of memory'; exit 1",
    ];
    // In a container, this is also how the memory limit ends a command.
    if fixture.sandbox.name() != Some("docker") {
        innocent.push("kill -KILL $$");
    }
    if fixture.can_mask {
        innocent.push("python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", 1))'");
    }
    for command in innocent {
        let failure = caller.exec(command).await.unwrap_err();
        assert!(!failure.contains("sandbox"), "{command}: {failure}");
    }
    let caused = [
        ("cat ../private/file", "private/file is outside the sandbox"),
        ("touch ../private/new", "private/new is outside the sandbox"),
        ("python3 -c 'open(\"../shown/file\", \"w\")'", "shown/file read-only"),
    ];
    for (command, hint) in caused {
        assert_contains(caller.exec(command).await.unwrap_err(), &[hint]);
    }
}

pub(super) async fn a_virtual_environment_opens_its_base_python_and_nothing_else(fixture: Fixture) {
    let project = &fixture.project;
    let base = r#"mkdir -p ../3.12.1/{bin,lib/python3.12} ../private/{bin,lib} .venv/bin
        touch ../3.12.1/lib/python3.12/os.py; echo hunter2 | tee ../3.12.1/notes ../private/lib/notes
        cp /bin/sh ../3.12.1/bin/python3.12; cp /bin/sh ../private/bin/python3
        ln -s 3.12.1 ../3.12; ln -s ../private/lib ../3.12.1/include; top=$(dirname "$PWD")
        echo "home = $top/3.12/bin" > .venv/pyvenv.cfg; ln -s "$top/3.12/bin/python3.12" .venv/bin/python
        printf '#!%s\necho ran\n' "$PWD/.venv/bin/python" > .venv/bin/pytest; chmod +x .venv/bin/pytest"#;
    project.write("work/set-up", base);
    as_user(project, "bash -e set-up").await;
    let mut caller = fixture.caller().await;
    assert_eq!(caller.exec(".venv/bin/pytest").await.unwrap(), "ran\n");
    caller
        .exec("grep -s hunter2 ../3.12.1/notes ../3.12.1/include/notes ../private/lib/notes")
        .await
        .unwrap_err();

    let other_base = r#"top=$(dirname "$PWD"); echo "home = $top/private/bin" > .venv/pyvenv.cfg
        ln -sf "$top/private/bin/python3" .venv/bin/python"#;
    caller.exec(other_base).await.unwrap();
    caller.exec("cat ../private/lib/notes").await.unwrap_err();
    let failure = caller.exec(".venv/bin/pytest").await.unwrap_err();
    assert_contains(failure, &["private/bin/python3 is outside the sandbox", "`[sandbox] read`"]);
}

pub(super) async fn a_subagent_reaches_its_background_server_or_is_told_why_not(fixture: Fixture) {
    let mut caller = fixture.caller().await;
    caller.descend().await;
    let server = "python3 -c \"import socket, time; s = socket.create_server(('127.0.0.1', 0)); \
        print(s.getsockname()[1], file=open('port', 'w'), flush=True); time.sleep(600)\"";
    caller.call("exec", json!({"command": server, "background": true})).await.unwrap();
    let client = "until [ -s port ]; do sleep 0.05; done; \
        python3 -c \"import socket; socket.create_connection(('127.0.0.1', $(< port)))\"";
    let result = caller.exec(client).await;
    if fixture.sandbox.name() != Some("bubblewrap") {
        result.unwrap();
    } else {
        assert_contains(result.unwrap_err(), &["its own loopback"]);
    }

    let mut other = fixture.caller().await;
    other.descend().await;
    other.exec(client).await.unwrap_err();
}
