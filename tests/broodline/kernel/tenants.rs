//! Isolation of one tenant's sessions from another's.

use broodline::{Consent, Error, FnTool, Reply, ToolContext};
use serde_json::Value;

use crate::support::rig::*;

#[tokio::test(start_paused = true)]
async fn always_holds_only_for_sessions_with_the_same_settings() {
    let rig = Rig::timed(|turn| {
        (0, if turn.replies() == 0 { Reply::call("refund", "{}") } else { Reply::text("done") })
    });
    let rig = rig.shaped(|agent| {
        agent.tool(FnTool::new("refund", "", |cx: ToolContext, _: Value| async move {
            cx.ask_approval("refund", "order 7").await.map(|()| "refunded")
        }))
    });
    let process = rig.start().await;
    let request_of = async |settings: &[(&str, &str)]| {
        let mut spawn = process.spawn("main", "task");
        for (name, value) in settings {
            spawn = spawn.setting(*name, *value);
        }
        spawn.await.unwrap().next_approval().await.unwrap()
    };
    let (asked, waiting) =
        (request_of(&[("tenant", "a")]).await.unwrap(), request_of(&[("tenant", "b")]).await.unwrap());
    process.answer_approval(&asked, Consent::Always).await.unwrap();
    assert_eq!(process.is_always_allowed(&waiting).await, Ok(false));
    assert_eq!(request_of(&[("tenant", "a")]).await, None);
    for others in [&[("tenant", "b")][..], &[], &[("tenant", "a"), ("workspace", "/elsewhere")]] {
        assert!(request_of(others).await.is_some(), "{others:?}");
    }

    process.answer_approval(&waiting, Consent::Always).await.unwrap();
    assert_eq!(process.standing_approvals().await, Ok(vec![asked.permission.clone()]));
    process.revoke_approval(&asked.permission).await.unwrap();
    for tenant in ["a", "b"] {
        assert!(request_of(&[("tenant", tenant)]).await.is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_does_not_exist_is_never_taken_for_the_start_of_an_id() {
    let process = Rig::timed(|_| (0, Reply::text("done"))).start().await;
    let id = process.spawn("main", "task").key("ticket").await.unwrap().id();
    for length in [4, 8, 35] {
        let start = &id.to_string()[..length];
        assert!(matches!(process.find(start).await, Err(Error::UnknownTarget { .. })), "{start}");
        assert_eq!(process.find_by_id_prefix(start).await.unwrap().id(), id);
    }
    for target in ["ticket", &id.to_string().to_uppercase()] {
        assert_eq!(process.find(target).await.unwrap().id(), id);
    }
}
