//! Claude Code's format: what each function gives, and where an error is placed.

use broodline::tools::Workspace;
use broodline::{Agent, Thinking};
use serde_json::json;

use super::*;
use crate::support::assert_contains;

#[tokio::test(start_paused = true)]
async fn meta_is_read_without_running_the_script_however_the_file_was_saved() {
    let source = "\u{feff}#!/bin/false\r\n// export const meta = 1\r\n/* a\r\nb */ export const meta =\r\n\
        { name: 'a }', description: `one\r\ntwo`, phases: [{ title: 'P' }] }\r\n\
        const sleep = 1, ask = 2; if (args.throws) null.x\r\nreturn [meta.name, sleep + ask, Object.keys(args)]";
    let script = Script::new("dir/test.js", source);
    let meta = script.meta().await.unwrap();
    assert_eq!((meta.name.as_str(), meta.description.as_str()), ("a }", "one\ntwo"));
    assert_eq!(Script::new("dir/bare.js", "throw 1").meta().await.unwrap().name, "bare");

    let process = rig().start().await;
    let run = async |args| {
        workflow::spawn(&process, "main", &Input::new(script.clone(), Some(args)).await.unwrap())
            .await
            .unwrap()
    };
    assert_eq!(returned(&run(r#"{"z": 1, "a": 2}"#).await).await, json!(["a }", 3, ["z", "a"]]));
    let message = ended(&run(r#"{"throws": true}"#).await).await.error.unwrap().message;
    assert!(message.starts_with("dir/test.js:7: TypeError"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn an_agent_gives_text_or_an_object_or_null() {
    let process = rig().start().await;
    let source = r#"return [await agent('{"n": 1}'), await agent('{"n": 1}', {schema: {type: 'object'}}),
        await agent('fail'), await agent('60 late', {timeout: '5s'}), await agent('text', {schema: {type: 'object'}}), args]"#;
    assert_eq!(output(&process, source).await, json!(["{\"n\": 1}", {"n": 1}, null, null, null, null]));
}

#[tokio::test(start_paused = true)]
async fn equal_calls_are_separate_agents() {
    let process = rig().start().await;
    let run = start(&process, "return parallel([1, 2, 3].map(() => () => agent('vote')))").await;
    assert_eq!(returned(&run).await, json!(["vote", "vote", "vote"]));
    assert_eq!(run.children().await.unwrap().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_pipeline_has_no_barrier_and_drops_an_item_that_throws_or_fails() {
    let process = rig().start().await;
    let source = "const order = []
        const items = await pipeline(['9 slow', '1 quick', 'fail', 'throw'], (item) => agent(item),
            (answer, item, index) => { if (item === 'throw') throw new Error('no'); return agent(`2 ${answer} ${index}`) },
            (answer) => { order.push(answer); return answer })
        return [items, order, await parallel([() => 1, () => { throw 2 }, () => agent('three')])]";
    let run = start(&process, source).await;
    let expected = json!([["slow 0", "quick 1", null, null], ["quick 1", "slow 0"], [1, null, "three"]]);
    assert_eq!(returned(&run).await, expected);
    let lines = ["a task gave null: test.js:3: no", "a task gave null: test.js:5: it threw 2"];
    assert_eq!(logged(&run).await[..2], lines);
}

#[tokio::test(start_paused = true)]
async fn an_error_names_its_line() {
    let process = rig().start().await;
    for (line, cause) in [
        ("missing()", "ReferenceError: missing is not defined"),
        ("throw 'text'", "it threw text"),
        ("await (async () => { throw{code: 7} })()", r#"it threw {"code":7}"#),
        ("await sleep(1); await Promise.reject(7)", "after this call returned, it threw 7"),
        ("JSON.parse('{')", "SyntaxError"),
        ("await agent(' ')", "the task is empty"),
        ("await agent(['a'])", "takes a string"),
        ("await agent('a', {agent: 'nobody'})", "`nobody`"),
        ("await agent('a', {agentType: 'nobody'})", "`nobody`"),
        ("await agent('a', {model: 'nothing'})", "`nothing`"),
        ("await agent('a', {schema: {type: 7}})", "schema"),
        ("await agent('a', {timeout: 'soon'})", "options.timeout: expected milliseconds"),
        ("await agent('a', {budget: {tokens: 1}})", "maxTokens"),
        ("await agent('a', {isolation: 'remote'})", "options.isolation"),
        ("await parallel([Promise.resolve()])", "an array of functions"),
        ("await pipeline('a', String)", "takes an array"),
        ("await sleep()", "expected milliseconds"),
        ("await receive('')", "topic"),
        ("await workflow('nothing-saved')", "no workflow named `nothing-saved`"),
        ("Date.now()", "Date.now() would differ"),
        ("new (new Date(0).constructor)()", "new Date() would differ"),
        ("Math.random()", "Math.random() would differ"),
    ] {
        let message = failure(&process, &format!("await agent('first')\n{line}")).await;
        assert!(message.starts_with("test.js:2: ") && message.contains(cause), "{line}: {message}");
    }
    let error = Input::new(Script::new("test.js", "log(1)\nconst a: string = 1"), None).await.unwrap_err();
    assert!(error.to_string().starts_with("test.js:2: SyntaxError"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn the_word_throw_stays_as_it_is_wherever_it_is_no_statement() {
    let source = "const throws = (n) => n, ball = { throw(n) { return n } } // throw 0
        throws(0)
        try { throw 'caught' } catch (value) {
            return [value, 'throw 1', `throw ${2}`, /throw 3/.source, ball.throw (4)]
        }";
    let expected = json!(["caught", "throw 1", "throw 2", "throw 3", 4]);
    assert_eq!(output(&rig().start().await, source).await, expected);
}

#[tokio::test(start_paused = true)]
async fn agents_are_labelled_under_their_phases_and_can_be_steered() {
    let rig = Rig::timed(|turn| match turn.heard("new course") {
        0 if turn.task() == "hang" => (FOR_EVER, Reply::text("never")),
        heard => (0, Reply::text(heard.to_string())),
    });
    let process = rig.tuned(with_workflows).start().await;
    let source = "await agent('a'); phase('One')
        return [await agent('b', {phase: 'Two', label: '😀\\nx'.slice(1)}), await agent('hang', {label: 'stuck'})]";
    let run = start(&process, source).await;
    pass(1).await;
    process.session("stuck").await.steer("new course").await.unwrap();
    assert_eq!(returned(&run).await, json!(["0", "1"]));
    let children = run.children().await.unwrap();
    let shown: Vec<_> =
        children.iter().map(|row| (row.spec.phase.as_deref(), row.spec.label.as_deref())).collect();
    assert_eq!(shown, [(None, None), (Some("Two"), Some("\u{fffd} x")), (Some("One"), Some("stuck"))]);
}

#[tokio::test(start_paused = true)]
async fn a_claude_model_that_is_not_set_up_gives_way_to_the_default() {
    let rig = rig();
    let haiku = Agent::new(rig.model.clone().named("haiku"));
    let rig = rig.tuned(move |builder| with_workflows(builder).agent("small", haiku.clone()));
    let process = rig.start().await;
    let source = "for (const model of ['haiku', 'opus', 'claude-opus-9', 'inherit', 'opus']) await agent(model, {model})";
    let run = start(&process, source).await;
    answer(&run).await;
    let models: Vec<_> = rig.model.turns().into_iter().map(|turn| turn.model).collect();
    assert_eq!(models, ["haiku", "scripted", "scripted", "scripted", "scripted"]);
    assert_eq!(logged(&run).await.iter().filter(|line| line.contains("is not set up")).count(), 2);
}

#[tokio::test(start_paused = true)]
async fn nested_workflows_and_agent_types_come_from_the_project_and_from_nowhere_else() {
    let (project, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let write = |name: &str, text: &str| {
        let path = project.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    };
    write(".claude/workflows/file.js", "export const meta = {name: 'inner'}\nphase('P'); return agent(args)");
    write("deep.js", "export const meta = {}\nreturn workflow('inner')");
    write("plain.js", "const password = 1");
    let fields =
        "name: critic\r\ndescription: Use when: always\r\neffort: high\r\ntools: look, change(a, b), Skill";
    write(".claude/agents/team/any.md", &format!("---\r\n{fields}\r\n---\r\nBe harsh.\r\n"));
    std::fs::write(outside.path().join("private.js"), "return 'private'").unwrap();
    for link in ["link.js", ".claude/agents/leak.md"] {
        std::os::unix::fs::symlink(outside.path().join("private.js"), project.path().join(link)).unwrap();
    }
    let source = "const caught = (promise) => promise.catch((error) => error.message)
        return [await workflow('inner', 'a'), await workflow('file', 'b'), await agent('c', {agentType: 'critic'}),
            await caught(workflow({scriptPath: 'deep.js'})), await caught(workflow({scriptPath: 'link.js'})),
            await caught(agent('d', {agentType: 'leak'})), await caught(workflow({scriptPath: 'plain.js'}))]";

    let rig = rig();
    let process = rig.start().await;
    let run = script(&process, source).await.setting(Workspace::SETTING, project.path().to_str().unwrap());
    let run = run.await.unwrap();
    let expected = json!([
        "a",
        "b",
        "Be harsh.",
        "a nested workflow cannot call workflow()",
        "cannot read link.js: it is outside the project",
        "cannot read .claude/agents/leak.md: it is outside the project",
        "cannot read plain.js: it does not begin with `export const meta`",
    ]);
    assert_eq!(returned(&run).await, expected);
    assert_eq!(run.children().await.unwrap()[0].spec.phase.as_deref(), Some("inner: P"));
    let critic = rig.last_turn("Be harsh.");
    assert_eq!((critic.tools, critic.thinking), (vec!["look".to_owned()], Some(Thinking::High)));
    assert_contains(logged(&run).await.concat(), &["`change(a, b)` allows nothing"]);
}

#[tokio::test(start_paused = true)]
async fn each_nested_call_has_its_own_args_and_a_later_one_sees_an_edit() {
    let project = tempfile::tempdir().unwrap();
    let save = |body: &str| {
        std::fs::write(project.path().join("inner.js"), format!("export const meta = {{}}\n{body}")).unwrap();
    };
    save("return args");
    let source = "const inner = (n) => workflow({scriptPath: 'inner.js'}, n)
        return [await pipeline([1, 2, 3], inner), await receive('edited') && await inner(4)]";
    let process = rig().start().await;
    let run = script(&process, source).await.setting(Workspace::SETTING, project.path().to_str().unwrap());
    let run = run.await.unwrap();
    pass(1).await;
    save("return -args");
    run.signal("edited", true).await.unwrap();
    assert_eq!(returned(&run).await, json!([[1, 2, 3], -4]));
}
