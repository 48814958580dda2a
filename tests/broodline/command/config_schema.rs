//! The configs in the manual load, and fit the JSON Schema that the command prints.

use std::fs;

use broodline::ToolDefinition;
use serde_json::Value;

use crate::support::project::Project;

async fn schema(project: &Project) -> Value {
    serde_json::from_str(project.run(&["config", "schema"]).await.succeeded()).unwrap()
}

#[tokio::test]
async fn every_config_in_the_manual_loads_and_fits_the_schema() {
    let (project, mut seen) = (Project::empty(), 0);
    let schema = ToolDefinition::with_schema("config", "", schema(&project).await);
    for page in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap() {
        let text = fs::read_to_string(page.unwrap().path()).unwrap_or_default();
        for block in text
            .split("```toml\n")
            .skip(1)
            .map(|rest| rest.split("```").next().unwrap())
            .filter(|block| !block.starts_with("[dependencies]"))
        {
            project.write("broodline.toml", block);
            let checked = project.run(&["config", "check"]).await;
            assert_eq!(checked.code, Some(0), "{block}{}", checked.stderr);
            schema
                .check(&toml::from_str(block).unwrap())
                .await
                .unwrap_or_else(|fault| panic!("{block}{fault}"));
            seen += 1;
        }
    }
    assert!(seen > 15);
    assert!(schema.check(&toml::from_str("[limits]\nmax_turn = 1").unwrap()).await.is_err());
}
