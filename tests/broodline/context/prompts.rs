//! The prompt, skills, memory and hooks as the binary puts them together.

use broodline::context::WorkspacePrompt;
use broodline::store::{Sqlite, Store};
use broodline::testing::ScriptedModel;
use broodline::tools::{Read, Workspace};
use broodline::{Agent, BoxError, Context, Limits, Reply, Supervisor};
use serde_json::{Value, json};

use crate::support::assert_contains;
use crate::support::model_server::{Answer, ModelServer, Seen};
use crate::support::project::Project;

fn skill(name: &str) -> String {
    format!(
        "---\nname: {name}\ndescription: About {name}, at some length so that a copy would show\n---\nThe steps of {name}."
    )
}

fn system(seen: &Seen) -> String {
    seen.messages()[0]["content"].as_str().unwrap().into()
}

#[tokio::test]
async fn a_prompt_is_fixed_for_a_task_smaller_for_a_subagent_and_printed_with_its_costs() {
    let server = ModelServer::start(|seen| match (seen.task(), seen.replies()) {
        ("root", 0) => Answer::calls(&[("write", json!({"path": "AGENTS.md", "content": "Changed."}))]),
        ("root", 1) => {
            Answer::calls(&[("sessions_spawn", json!({"task": "child"})), ("sessions_yield", json!({}))])
        }
        _ => Answer::text("done"),
    })
    .await;
    let project = Project::new(&server, "[agents.main]\nfolder = \"own\"");
    [
        ("AGENTS.md", "Be exact."),
        ("MEMORY.md", "Private."),
        ("own/SOUL.md", "Be kind."),
        ("skills/a/SKILL.md", &skill("a")),
    ]
    .iter()
    .for_each(|(path, text)| project.write(path, text));
    let printed: Value = serde_json::from_str(project.run(&["prompt", "--json"]).await.succeeded()).unwrap();
    project.run(&["run", "root"]).await.succeeded();

    let prompt = printed["prompt"].as_str().unwrap();
    assert!(server.requests_of("root").iter().all(|seen| system(seen) == prompt));
    assert!(
        ["Be kind.", "Be exact.", "Private.", "<name>a</name>"]
            .map(|part| prompt.find(part).unwrap())
            .is_sorted()
    );
    let child = system(&server.requests_of("child")[0]);
    assert_contains(&child, &["Be kind.", "Be exact.", "<name>a</name>", "You are a subagent"]);
    assert!(!child.contains("Private."));
    assert_contains(
        project.run(&["prompt"]).await.succeeded(),
        &["Changed.", "tokens  part", "  SOUL.md of the agent main\n", "  skills\n"],
    );
}

#[tokio::test]
async fn each_agent_is_told_where_it_is_and_siblings_share_all_that_comes_before_their_worktrees() {
    let server = ModelServer::start(|seen| match (seen.task(), seen.replies()) {
        ("root", 0) => Answer::calls(&[
            ("sessions_spawn", json!({"task": "plain"})),
            ("sessions_spawn", json!({"task": "apart", "label": "apart", "worktree": true})),
            ("sessions_yield", json!({"until": "all"})),
        ]),
        _ => Answer::text("done"),
    })
    .await;
    let project = Project::new(&server, "[limits]\nmax_children = 7\n[sandbox]\ntimeout = \"45s\"\n");
    project.git("", "git init -b topic; git commit --allow-empty -m first").await;
    let today = async || project.git("", "date +'Date: %A, %F'").await;
    let before = today().await;
    project.run(&["run", "root"]).await.succeeded();
    let after = today().await;

    let [root, plain, apart] = ["root", "plain", "apart"].map(|task| system(&server.requests_of(task)[0]));
    let directory = format!("Working directory: {:?}", project.path("").canonicalize().unwrap());
    for prompt in [&root, &plain] {
        assert_contains(prompt, &[&directory, "on the branch \"topic\"", "System: ", "bash", "45 s"]);
        assert!(prompt.contains(&before) || prompt.contains(&after), "{prompt}");
    }
    assert!(root.contains("at most 7 subagents") && !plain.contains("at most 7"));
    let (shared, _) = plain.split_once("You are a subagent").unwrap();
    let own = apart.strip_prefix(shared).unwrap();
    assert_contains(own, &[project.state("worktrees").to_str().unwrap(), "on the branch \"broodline/apart-"]);
}

#[tokio::test]
async fn an_old_session_gets_exactly_the_current_skills_and_can_read_them_wherever_they_lie() {
    let server = ModelServer::start(|seen| match seen.last().split_once("read ") {
        Some((_, path)) => Answer::calls(&[
            ("read", json!({"path": path})),
            ("exec", json!({"command": format!("cat {path}")})),
        ]),
        None => Answer::text(seen.last()),
    })
    .await;
    let (project, far) = (Project::new(&server, "[exec]\nask = \"never\"\n"), Project::empty());
    ["kept", "old", "dropped"].iter().for_each(|name| far.write(&format!("{name}/SKILL.md"), skill(name)));
    far.write("bad/SKILL.md", "---\nname: [\n");
    let config =
        format!("{}[skills]\nextra_folders = [{:?}]\n", project.read("broodline.toml"), far.path(""));
    project.write("broodline.toml", &config);
    let run = project
        .run(&["run", "--session", "s", &format!("read {}", far.path("kept/SKILL.md").display())])
        .await;
    assert_contains(run.succeeded(), &["The steps of kept."]);
    assert_contains(run.stderr, &["bad/SKILL.md"]);

    far.write("old/SKILL.md", skill("renamed"));
    project.write("broodline.toml", config + "disable = [\"dropped\"]");
    project.run(&["run", "--session", "s", "again"]).await.succeeded();
    let prompt = system(server.requests().last().unwrap());
    assert_eq!(
        prompt.split("<name>").skip(1).map(|rest| rest.split('<').next().unwrap()).collect::<Vec<_>>(),
        ["kept", "renamed"]
    );

    project.run(&["skills", "install", far.path("old").to_str().unwrap()]).await.succeeded();
    let listed: Vec<Value> =
        serde_json::from_str(project.run(&["skills", "list", "--json"]).await.succeeded()).unwrap();
    let rows: Vec<_> = listed
        .iter()
        .filter(|row| row["source"] != "bundled")
        .map(|row| format!("{} {} {}", row["name"], row["in_menu"], row["reads"]))
        .collect();
    assert_eq!(
        rows,
        [r#""renamed" true 0"#, r#""dropped" false 0"#, r#""kept" true 1"#, r#""renamed" false 0"#]
    );
}

#[tokio::test]
async fn many_children_share_one_stored_snapshot_and_a_restart_loads_none_of_them() {
    let project = Project::empty();
    (0..50).for_each(|number| {
        project.write(&format!("skills/s{number}/SKILL.md"), skill(&format!("s{number}")))
    });
    let model = ScriptedModel::new(|turn| async move {
        Ok(Reply::text(turn.system.matches("<skill>").count().to_string()))
    });
    let fan_out = |cx: Context, count: usize| async move {
        let child = async |number: usize| cx.spawn("child", number.to_string()).await?.text().await;
        let mut answers = Vec::new();
        for first in (0..count).step_by(100) {
            answers.extend(futures_util::future::try_join_all((first..first + 100).map(child)).await?);
        }
        Ok::<_, BoxError>(answers)
    };
    let start = async || {
        let agent = Agent::new(model.clone()).tool(Read::new(Workspace::new(project.path(""))));
        let builder = Supervisor::builder(Sqlite::open(project.path("store.db")).unwrap())
            .hook(WorkspacePrompt::new(project.path("")));
        builder
            .limits(Limits::default().max_children(100).max_agents(5_000))
            .agent("child", agent)
            .worker("fan-out", fan_out)
            .start()
            .await
            .unwrap()
    };
    let supervisor = start().await;
    let root = supervisor.spawn_worker("fan-out", 5_000).await.unwrap();
    assert_eq!(root.output::<Vec<String>>().await.unwrap(), ["50"; 5_000]);
    assert!(
        root.children()
            .await
            .unwrap()
            .iter()
            .all(|row| serde_json::to_string(&row.spec).unwrap().len() < 800)
    );
    supervisor.shutdown().await.unwrap();
    assert_eq!(Sqlite::open(project.path("store.db")).unwrap().notes("prompt ").await.unwrap().len(), 1);

    let supervisor = start().await;
    assert_eq!(supervisor.resident_sessions(), 0);
}

#[tokio::test]
async fn notes_are_saved_before_a_compaction_and_recalled_for_a_later_task() {
    let server = ModelServer::start(|seen| match seen.task() {
        task if task.contains("about to be forgotten") => Answer::text("The zebra is called Quill."),
        task if task.contains("Summarise this") => Answer::text("A summary."),
        task if task.contains("zebra") => Answer::text(seen.last()),
        _ => Answer::text(&"words ".repeat(2_000)),
    })
    .await;
    let project = Project::new(&server, "[memory]\nrecall = true\nsave_before_compaction = true");
    for task in ["one", "two", "three", "four", "five"] {
        project.run(&["run", "--session", "s", task]).await.succeeded();
    }
    project.run(&["compact", "s"]).await.succeeded();
    assert_eq!(std::fs::read_dir(project.path("memory")).unwrap().count(), 1);
    assert_contains(
        project.run(&["run", "What is the zebra called?"]).await.succeeded(),
        &["<note>\nmemory/", "Quill"],
    );
    assert!(server.requests().last().unwrap().tools().contains(&"memory_search"));
}

#[tokio::test]
async fn a_command_as_a_hook_takes_and_gives_json() {
    let server = ModelServer::start(|seen| match seen.replies() {
        0 => Answer::calls(&[
            ("write", json!({"path": seen.task(), "content": "x"})),
            ("read", json!({"path": "guard.sh"})),
        ]),
        _ => Answer::text(seen.messages()[3]["content"].as_str().unwrap()),
    })
    .await;
    let config = "[[hooks]]\non = \"before_tool_call\"\ntools = [\"write\"]\ncommand = \"sh guard.sh\"\n[[hooks]]\non = [\"Session-End\"]\ncommand = [\"sh\", \"-c\", \"cat >> ended; echo $TEST_KEY; exit 1\"]";
    let project = Project::new(&server, config);
    let guard = r#"case $(cat) in
        *moved*) echo '{"arguments": {"path": "elsewhere", "content": "y"}}' ;;
        *refused*) echo '{"refuse": "not there"}' ;;
        *garbled*) echo '{"block": true}' ;;
        *failed*) echo broken >&2; exit 3 ;;
        *'"read"'*) exit 1 ;;
    esac"#;
    project.write("guard.sh", guard);
    let cases = [
        ("plain", "Wrote"),
        ("moved", "to elsewhere"),
        ("refused", "`sh guard.sh` refused: not there"),
        ("garbled", "unknown field `block`"),
        ("failed", "broken [exit status: 3]"),
        ("guard.sh", "read-only"),
    ];
    for (path, result) in cases {
        let run = project.run(&["run", path]).await;
        assert_contains(run.succeeded(), &[result]);
        assert_contains(run.stderr, &["at session_end", "failed"]);
    }
    assert_eq!(
        ["plain", "elsewhere", "moved", "refused", "garbled", "failed"]
            .map(|name| project.path(name).exists()),
        [true, true, false, false, false, false]
    );
    let ended: Value = serde_json::from_str(project.read("ended").lines().next().unwrap()).unwrap();
    assert_eq!(
        [&ended["hook"], &ended["outcome"]["end_reason"], &ended["session"]["agent"]],
        ["session_end", "complete", "main"]
    );
}

#[tokio::test]
async fn a_hook_hears_of_a_reset_and_doctor_of_one_that_cannot_run() {
    let server = ModelServer::start(|seen| match seen.replies() {
        0 => Answer::calls(&[("write", json!({"path": "hooks/end", "content": ""}))]),
        _ => Answer::text(seen.last()),
    })
    .await;
    let project = Project::new(
        &server,
        "[[hooks]]\non = \"session_end\"\ncommand = [\"sh\", \"-c\", \"sh hooks/end\"]\n[[hooks]]\non = \"after_compaction\"\ncommand = \"no-such-program\"",
    );
    project.write("hooks/end", "cat > ended");
    assert_contains(project.run(&["run", "--session", "s", "task"]).await.succeeded(), &["read-only"]);
    project.run(&["reset", "s"]).await.succeeded();
    assert_contains(project.read("ended"), &["session-reset"]);
    assert_contains(project.run(&["doctor"]).await.stdout, &["problem the config runs `no-such-program`"]);
}
