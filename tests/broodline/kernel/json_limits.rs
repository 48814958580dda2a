//! Nothing is stored that cannot be read back.

use broodline::{Context, Error, FailureKind, Reply, ToolStatus};
use serde_json::{Value, json};

use crate::support::assert_contains;
use crate::support::rig::*;

fn nested(depth: usize) -> Value {
    (0..depth).fold(json!(1), |inner, _| json!([inner]))
}

#[tokio::test(start_paused = true)]
async fn a_workers_input_checkpoint_and_output_are_refused_if_they_could_not_be_read_back() {
    let rig = Rig::timed(|_| (0, Reply::default())).tuned(|builder| {
        builder
            .worker("echo", async |_, input: Value| Ok(input))
            .worker("deep", async |_, depth: usize| Ok(nested(depth)))
            .worker("divide", async |_, by: f64| Ok([1.0 / by]))
            .worker("save", async |cx: Context, (): ()| {
                cx.checkpoint(&7).await?;
                let refusals = [cx.checkpoint(&nested(128)).await, cx.checkpoint(&f32::NAN).await];
                let kept = cx.last_checkpoint::<u32>()?;
                Ok(format!("{refusals:?}, kept {kept:?}"))
            })
    });
    let process = rig.start().await;
    let run = async |worker: &str, input: Value| process.spawn_worker(worker, input).await.unwrap();

    assert_eq!(run("echo", nested(127)).await.output::<Value>().await, Ok(nested(127)));
    assert_contains(process.spawn_worker("echo", nested(128)).await.unwrap_err(), &["input", "127 levels"]);
    assert!(matches!(process.spawn_worker("echo", f64::NAN).await, Err(Error::Invalid(_))));
    assert_contains(answer(&run("save", Value::Null).await).await, &["127 levels", "NaN", "kept Some(7)"]);
    for (worker, input, cause) in [("deep", 128, "127 levels"), ("divide", 0, "no number inf")] {
        let outcome = ended(&run(worker, json!(input)).await).await;
        assert_eq!(kind(&outcome), Some(FailureKind::Worker));
        assert_contains(outcome, &["output", cause]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_deepest_schema_is_read_back_from_a_spec_from_mail_and_from_the_log() {
    let mut rig = Rig::timed(|_| (10, Reply::text("1")));
    rig.open = on_disk();
    let process = rig.start().await;
    let schemas = [json!({"default": nested(99)}), json!({"examples": nested(99)})];
    for schema in &schemas {
        process.spawn("main", "task").session("desk").label("desk").schema(schema.clone()).await.unwrap();
    }
    process.crash().await;
    let desk = rig.start().await.session("desk").await;
    assert_eq!(answer(&desk).await, "1");
    assert_eq!(desk.row().await.unwrap().spec.output_schema.as_ref(), schemas.last());
    desk.log().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn arguments_that_cannot_be_parsed_again_are_not_sent_back_to_the_provider() {
    for arguments in
        [json!({"task": "t", "outputSchema": nested(200)}).to_string(), r#"{"task": 1e999}"#.into()]
    {
        let rig = Rig::timed(move |turn| match turn.replies() {
            0 => (0, Reply::call("sessions_spawn", arguments.as_str())),
            _ => (0, Reply::text(&turn.messages[1].calls()[0].arguments)),
        });
        let root = rig.begin().await.1;
        assert_eq!(answer(&root).await, "{}");
        assert_eq!(statuses(&root).await, [ToolStatus::Error]);
    }
}
