//! Parallel code changes, each in a git worktree of its own. The merge queue lands those that pass their check on a branch.
//!
//! It works in a temporary repository, and the model is scripted, so this needs git but no key.

use std::path::Path;
use std::process::Command;

use broodline::store::Memory;
use broodline::testing::{ScriptedModel, Turn};
use broodline::tools::{Exec, GitMergeTargets, GitWorktrees, Workspace, Write};
use broodline::{Agent, BoxError, Context, Reply, Supervisor};
use serde_json::json;

/// Each script to write, and what it must print when it is given 5.
const SCRIPTS: [(&str, u32); 3] = [("double.sh", 10), ("square.sh", 25), ("factorial.sh", 120)];

async fn write_scripts(cx: Context, (): ()) -> Result<(), BoxError> {
    let mut coders = Vec::new();
    for (script, expected) in SCRIPTS {
        let check = format!(r#"test "$(sh {script} 5)" = {expected}"#);
        coders.push((
            script,
            cx.spawn("coder", script).label(script).check(check).merge_into("scripts").await?,
        ));
    }
    for (script, coder) in coders {
        let outcome = coder.wait().await?;
        if let Some(landed) = outcome.landed {
            println!("{script}: landed on {}", landed.into);
        }
        // A failed session's change stays on a branch of its own.
        if let Some(worktree) = outcome.worktree {
            println!("{script}: failed, and is kept on {}", worktree.branch);
        }
    }
    Ok(())
}

/// It gets one right at once, one after its check has failed, and one never, and always claims success.
fn coder(turn: &Turn) -> Reply {
    if turn.replies() % 2 == 1 {
        return Reply::text("Done, and it works.");
    }
    let path = turn.task().lines().next().unwrap_or_default();
    let content = match (path, turn.heard("The check failed")) {
        ("square.sh", 1..) => "echo $(($1 * $1))\n",
        _ => "echo $(($1 * 2))\n",
    };
    Reply::call("write", json!({"path": path, "content": content}))
}

fn git(repository: &Path, arguments: &str) -> Result<String, BoxError> {
    let output = Command::new("git")
        .current_dir(repository)
        // So that neither your git config nor a `GIT_DIR` takes part.
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .args(["-c", "user.name=Example", "-c", "user.email=example@localhost"])
        .args(arguments.split(' '))
        .output()?;
    assert!(output.status.success(), "git {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn main() -> Result<(), BoxError> {
    let (folder, home) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let repository = folder.path();
    git(repository, "init")?;
    git(repository, "commit --allow-empty --message=Start")?;

    let model = ScriptedModel::new(|turn| async move { Ok(coder(&turn)) });
    let coder = Agent::new(model)
        .prompt("Write the shell script of this name.")
        .tool(Write::new(Workspace::new(repository)))
        .tool(Exec::new(Workspace::new(repository)));
    let worktrees = GitWorktrees::new(Workspace::new(repository), home.path());
    let supervisor = Supervisor::builder(Memory::new())
        .merge_targets(GitMergeTargets::new(worktrees.clone()))
        .worktrees(worktrees)
        .agent("coder", coder)
        .worker("write-scripts", write_scripts)
        .start()
        .await?;

    let () = supervisor.spawn_worker("write-scripts", ()).await?.output().await?;
    let files = git(repository, "ls-tree --name-only scripts")?;
    print!("The branch has:\n{files}");
    assert_eq!(files, "double.sh\nsquare.sh\n");
    Ok(supervisor.shutdown().await?)
}
