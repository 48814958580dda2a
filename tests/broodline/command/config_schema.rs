//! The config's JSON Schema is written by hand. This holds it, and the manual, to what the command reads.

use std::collections::BTreeSet;
use std::fs;

use broodline::ToolDefinition;
use serde_json::Value;

use crate::support::project::Project;

async fn schema(project: &Project) -> Value {
    serde_json::from_str(project.run(&["config", "schema"]).await.succeeded()).unwrap()
}

/// For each table and each set of words: a config with a wrong key or word there, and those that would be right.
fn slips(root: &Value, node: &Value, around: &str, found: &mut Vec<(String, BTreeSet<String>)>) {
    let within = |inner: &str| around.replace('@', inner);
    let name = node["$ref"].as_str().map(|name| &name[1..]);
    let is_nested_policy = name == Some("/$defs/policy") && around.matches('{').count() > 1;
    let node = name.map_or(node, |name| root.pointer(name).unwrap());
    if let Some(words) = node["enum"].as_array() {
        found.push((within("'wrong'"), words.iter().map(|word| word.as_str().unwrap().into()).collect()));
    }
    if let Some(properties) = node["properties"].as_object() {
        found.push((within("{ wrong = 'x' }"), properties.keys().cloned().collect()));
        for (key, inner) in properties.iter().filter(|_| !is_nested_policy) {
            slips(root, inner, &within(&format!("{{ {key} = @ }}")), found);
        }
    }
    for (inner, shape) in [(&node["additionalProperties"], "{ name = @ }"), (&node["items"], "[@]")] {
        if inner.is_object() {
            slips(root, inner, &within(shape), found);
        }
    }
    node["anyOf"].as_array().into_iter().flatten().for_each(|inner| slips(root, inner, around, found));
}

#[tokio::test]
async fn the_schema_has_just_the_keys_and_words_that_the_command_takes() {
    let (project, mut found) = (Project::empty(), Vec::new());
    let schema = schema(&project).await;
    slips(&schema, &schema, "@", &mut found);
    assert!(found.len() > 40);
    for (config, expected) in found {
        project.write("broodline.toml", config[1..config.len() - 1].trim());
        let error = project.run(&["config", "check"]).await.stderr;
        let valid: BTreeSet<_> = match error.split_once("The keys here are: ") {
            Some((_, keys)) => keys.trim_end().trim_end_matches('.').split(", ").map(String::from).collect(),
            None => error.split('`').skip(3).step_by(2).map(String::from).collect(),
        };
        assert_eq!(valid, expected, "{config}: {error}");
    }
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
