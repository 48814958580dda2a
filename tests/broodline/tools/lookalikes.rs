//! A passage or a path that misses by characters that look alike.

use broodline::tools::Workspace;
use serde_json::json;

use super::edit;
use crate::support::assert_contains;
use crate::support::caller::Caller;
use crate::support::project::Project;

/// The JSON string that a message gives, as a model would copy it.
fn shown_in(message: &str) -> String {
    let (_, rest) = message.split_once("as a JSON string").unwrap_or_else(|| panic!("{message}"));
    let json = &rest[rest.find('"').unwrap()..];
    serde_json::Deserializer::from_str(json).into_iter().next().unwrap().unwrap()
}

#[tokio::test]
async fn a_near_miss_shows_the_exact_text_which_then_applies() {
    let cases = [
        ("the baker\u{2019}s \u{201c}dozen\u{201d}", "the baker's \"dozen\""),
        ("say 'a'", "say \"a\""),
        ("10\u{a0}km \u{2014} far\u{2026}", "10 km - far..."),
        ("first  \nsecond", "first\nsecond"),
        ("\tif ok:\n\t\tgo()", "    if ok:\n        go()"),
        ("cafe\u{301} au\u{200b}lait", "café aulait"),
        ("p\u{430}ss", "pass"),
        ("it's", "it\u{2019}s"),
    ];
    let project = Project::empty();
    let mut caller = Caller::in_workspace(&Workspace::new(project.path(""))).await;
    for (number, (held, typed)) in cases.into_iter().enumerate() {
        let name = format!("file{number}");
        project.write(&name, format!("top\n{held}\nend\n"));
        let message = caller.call("edit", edit(&name, &[(typed, "new")])).await.unwrap_err();
        assert_contains(&message, &["from line 2", "nothing was changed"]);
        assert_eq!(shown_in(&message), held);
        caller.call("edit", edit(&name, &[(held, "new")])).await.unwrap();
        assert_eq!(project.read(&name), "top\nnew\nend\n");
    }

    project.write("patched", "top\nit\u{2019}s\n");
    for hunk in ["-it's\n+new", "@@ it's\n+new"] {
        let input = format!("*** Begin Patch\n*** Update File: patched\n{hunk}\n*** End Patch");
        assert_eq!(
            shown_in(&caller.call("apply_patch", json!({"input": input})).await.unwrap_err()),
            "it\u{2019}s"
        );
    }
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn every_file_tool_shows_the_path_that_looks_like_a_missing_one() {
    let names = [
        ("Screenshot 9.41\u{202f}AM.txt", "Screenshot 9.41 AM.txt"),
        ("re\u{301}sume\u{301}/Ann\u{2019}s.txt", "résumé/Ann's.txt"),
        ("my d\u{430}ta", "my data"),
    ];
    for (real, typed) in names {
        let project = Project::empty();
        project.write(real, "a\n");
        let mut caller = Caller::in_workspace(&Workspace::new(project.path(""))).await;
        let patch = |body: String| json!({"input": format!("*** Begin Patch\n{body}\n*** End Patch")});
        let calls = [
            ("read", json!({"path": typed})),
            ("grep", json!({"pattern": "a", "path": typed})),
            ("find", json!({"pattern": "*", "path": typed})),
            ("edit", edit(typed, &[("a", "b")])),
            ("write", json!({"path": typed, "content": "b"})),
            ("apply_patch", patch(format!("*** Update File: {typed}\n-a\n+b"))),
            ("apply_patch", patch(format!("*** Add File: {typed}\n+b"))),
            ("apply_patch", patch(format!("*** Delete File: {typed}"))),
        ];
        for (tool, arguments) in calls {
            assert_eq!(shown_in(&caller.call(tool, arguments).await.unwrap_err()), real, "{tool}");
        }
        let absolute = caller.call("read", json!({"path": project.path(typed)})).await.unwrap_err();
        assert_eq!(shown_in(&absolute), project.path(real).to_str().unwrap());
        assert_eq!((project.read(real).as_str(), project.path(typed).exists()), ("a\n", false));
    }
}

#[tokio::test]
async fn a_hidden_file_is_never_offered_as_a_lookalike() {
    let project = Project::empty();
    project.write("my\u{a0}key", "secret");
    let workspace = Workspace::new(project.path("")).hide(project.path("my\u{a0}key"));
    let message = Caller::in_workspace(&workspace).await.call("read", json!({"path": "my key"})).await;
    assert_eq!(message.unwrap_err(), "my key: No such file or directory (os error 2)");
}
