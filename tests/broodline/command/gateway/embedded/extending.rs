//! An embedder's tools and hooks, on a gateway that runs a config.

use broodline::{Advice, BoxError, FnTool, Hook, HookContext, HookPoint, Moment, async_trait};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Home, Site, stop};
use crate::support::assert_contains;
use crate::support::served::{EventStream, path_of, send};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    number: u32,
}

struct NoRefunds;

#[async_trait]
impl Hook for NoRefunds {
    fn name(&self) -> &str {
        "no-refunds"
    }

    fn points(&self) -> Vec<HookPoint> {
        vec![HookPoint::BeforePromptBuild]
    }

    async fn call(&self, moment: &Moment, _: &HookContext) -> Result<Advice, BoxError> {
        Ok(match moment {
            Moment::BeforePromptBuild { task, .. } if task.contains("refund") => {
                Advice::refuse("ask a person")
            }
            _ => Advice::default(),
        })
    }
}

async fn run(site: &Site, task: &str) -> Value {
    let started = send(site.request(Method::POST, "/api/runs").body(json!({"task": task}).to_string())).await;
    let session = path_of(&started.ok());
    EventStream::of(site.request(Method::GET, &format!("{session}/events"))).await.rest().await;
    send(site.request(Method::GET, &session)).await.ok()
}

#[tokio::test]
async fn tools_and_hooks_in_rust_survive_a_reload_and_obey_its_policy() {
    let home = Home::new().await;
    let track = || {
        FnTool::new("track", "Track an order.", |_, order: Order| async move {
            Ok(format!("{} has shipped", order.number))
        })
    };
    let builder = home.builder().await.decorate_agents(move |agent| agent.tool(track()));
    let gateway = builder.configure(|builder| builder.hook(NoRefunds)).start().await.unwrap();
    let site = Site::serve(gateway.router()).await;
    let reload = async || send(site.request(Method::POST, "/api/reload").body("{}")).await.ok();

    for _ in 0..2 {
        assert_eq!(run(&site, r#"call track {"number": 7}"#).await["result"], "heard 7 has shipped");
        assert_contains(run(&site, "say refund").await["error"].to_string(), &["ask a person"]);
        reload().await;
    }

    home.prepend_config("tools.deny = [\"track\"]");
    send(site.request(Method::POST, "/api/reload").body("{}"))
        .await
        .refused(400, &["`track` matches no tool"]);
    home.prepend_config("embedded_tools = [\"track\"]");
    reload().await;
    run(&site, "say last").await;
    assert!(!home.model.requests_of("say last")[0].tools().contains(&"track"));
    stop(gateway).await;
}
