//! Translating providers and their models, and resolving the names of models.

use std::collections::{BTreeMap, BTreeSet};

use broodline::providers::{KNOWN, Known};
use serde_json::{Map, Value, json};

use super::key_files::KeyFiles;
use super::toml_output::TomlOutput;
use crate::import::report::Report;
use crate::import::source::document::Node;
use crate::import::source::secrets::Secrets;

const APIS: [(&str, &str); 5] = [
    ("openai-completions", "openai-chat"),
    ("ollama", "ollama"),
    ("openai-responses", "openai-responses"),
    ("anthropic-messages", "anthropic"),
    ("google-generative-ai", "gemini"),
];
pub(crate) const NO_PROVIDER: &str = "Broodline cannot reach that provider as it is set up";

#[derive(Default)]
pub(crate) struct Providers {
    tables: BTreeSet<String>,
    /// The skipped providers. Their models and keys must not go to the known provider of the same name.
    skipped: BTreeSet<String>,
    /// The full name for each alias and bare id, in lower case.
    short_names: BTreeMap<String, String>,
}

impl Providers {
    pub(crate) fn read(
        top: &Node<'_>,
        key_files: &mut KeyFiles,
        secrets: &mut Secrets,
        output: &mut TomlOutput,
        report: &mut Report,
    ) -> Self {
        let mut providers = Self::default();
        let nodes = top.get("models.providers").members();
        // A local server's name is often given in place of a key.
        for name in nodes.iter().map(Node::name).chain(KNOWN.iter().map(|known| known.name)) {
            secrets.forget(name);
        }
        for node in &nodes {
            if let Err(reason) = providers.add(node, key_files, secrets, output, report) {
                node.consume();
                providers.skipped.insert(canonical_name(node.name()));
                report.skip(node, reason);
            }
        }
        for node in top.get("agents.defaults.models").members() {
            let Some(name) = providers.model(node.name(), report) else {
                node.consume();
                continue;
            };
            if let Some(alias) = node.get("alias").text() {
                output.table(&["aliases"]).set(&alias.to_lowercase(), name.clone());
                providers.short_names.insert(alias.to_lowercase(), name.clone());
            }
            let table = output.table(&["models", &name]);
            table.set("temperature", node.get("params.temperature").number());
            table.set("max_output_tokens", node.get("params.maxTokens").positive());
        }
        providers
    }

    /// The error is the reason for skipping the provider.
    fn add(
        &mut self,
        node: &Node<'_>,
        key_files: &mut KeyFiles,
        secrets: &mut Secrets,
        output: &mut TomlOutput,
        report: &mut Report,
    ) -> Result<(), String> {
        let name = node.name().to_lowercase();
        let models = node.get("models").members();
        let api = node.get("api").text().or_else(|| models.first()?.get("api").text());
        let api = api.map(|api| api.to_lowercase());
        let ours = api.as_ref().map(|api| {
            let found = APIS.iter().find(|(theirs, _)| theirs == api);
            found.map(|(_, ours)| *ours).ok_or(format!("Broodline does not speak the API `{api}`"))
        });
        let ours = ours.transpose()?;
        let mut url = node.get("baseUrl").text();
        if name.is_empty() || name.contains('/') || self.tables.contains(&name) {
            return Err("a provider needs a name of its own, with no `/`".into());
        } else if url.is_none() && Known::find(&name).is_none() {
            return Err("it has no baseUrl".into());
        }
        if api.as_deref().unwrap_or(&name) == "ollama" {
            url = url.map(|url| format!("{}/v1", url.trim_end_matches('/').trim_end_matches("/v1")));
        }

        let mut hide = |what: &str, text: String, is_secret: bool| {
            // Of a secret, only a scheme and variables may show.
            let is_scheme = |word: &str| ["bearer", "basic"].contains(&&*word.to_ascii_lowercase());
            let is_plain = |word: &str| word.contains("${") || is_scheme(word);
            let is_hidden = (is_secret && !text.split_whitespace().all(is_plain)) || secrets.appear_in(&text);
            if !is_hidden {
                return text;
            }
            secrets.learn(&text);
            key_files.add_as_variable(&format!("{name}-{what}"), text, report)
        };
        let url = url.map(|url| hide("base-url", url.clone(), url.contains(['@', '?'])));
        let mut headers = Map::new();
        let (texts, others): (Vec<_>, Vec<_>) =
            node.get("headers").members().into_iter().partition(|header| header.consume().is_string());
        for header in texts {
            let name = header.name();
            let text = header.text().unwrap_or_default();
            headers.insert(name.into(), hide(name, text, Secrets::is_secret_name(name)).into());
        }
        others.iter().for_each(|header| report.skip(header, "only a header that is text comes over"));
        let table = output.table(&["providers", &name]);
        table.set("api", ours).set("base_url", url).set("headers", (!headers.is_empty()).then_some(headers));

        for model in models {
            let Some(id) = model.get("id").text() else { continue };
            model.get("name").consume();
            let full_name = format!("{name}/{id}");
            let table = output.table(&["models", &full_name]);
            table.set("context_window", model.get("contextWindow").positive());
            table.set("max_output_tokens", model.get("maxTokens").positive());
            if let Some(price) = price(&model.get("cost")) {
                table.set("price", price);
                // OpenClaw's prices are in dollars.
                output.table(&[]).set("currency", "USD");
            }
            self.short_names.entry(id.to_lowercase()).or_insert(full_name);
        }
        self.tables.insert(name);
        Ok(())
    }

    /// Returns the provider's name in the new config, if Broodline can reach it.
    pub(crate) fn provider(&self, given: &str) -> Option<String> {
        let canonical = canonical_name(given);
        let given = given.trim().to_lowercase();
        let by_canonical_name = || self.tables.iter().find(|name| canonical_name(name) == canonical);
        let table = self.tables.get(&given).or_else(by_canonical_name);
        let is_known = Known::find(&canonical).is_some() && !self.skipped.contains(&canonical);
        table.cloned().or(is_known.then_some(canonical))
    }

    /// Returns the model as `PROVIDER/MODEL`, if Broodline can reach it.
    pub(crate) fn find(&self, given: &str) -> Option<String> {
        let Some((provider, id)) = given.split_once('/') else {
            let of_maker = || Some(format!("{}/{given}", self.provider(Known::maker_of(given)?.name)?));
            return self.short_names.get(&given.to_lowercase()).cloned().or_else(of_maker);
        };
        let id = Some(id.trim()).filter(|id| !id.is_empty())?;
        Some(format!("{}/{id}", self.provider(provider)?))
    }

    /// Works like [`find`](Self::find), and reports a model that cannot be reached.
    pub(crate) fn model(&self, given: &str, report: &mut Report) -> Option<String> {
        let found = self.find(given);
        if found.is_none() {
            report.skip(format!("the model {given}"), NO_PROVIDER);
        }
        found
    }

    /// Reads a model and its fallbacks, from a name or `{primary, fallbacks}`. The first fallback replaces an
    /// unreachable model.
    pub(crate) fn chain(
        &self,
        node: &Node<'_>,
        report: &mut Report,
    ) -> (Option<String>, Option<Vec<String>>) {
        let (given, fallbacks) = if node.peek().is_object() {
            (node.get("primary").text(), node.get("fallbacks").names())
        } else {
            (node.text(), None)
        };
        let mut model = given.as_ref().and_then(|name| self.model(name, report));
        let mut fallbacks: Option<Vec<_>> =
            fallbacks.map(|names| names.iter().filter_map(|name| self.model(name, report)).collect());
        if let (Some(given), None, Some(fallbacks)) = (given, &model, &mut fallbacks)
            && !fallbacks.is_empty()
        {
            report.remark(format!("The fallback {} takes the place of {given}.", fallbacks[0]));
            model = Some(fallbacks.remove(0));
        }
        (model, fallbacks)
    }
}

fn canonical_name(given: &str) -> String {
    Known::find(given).map_or_else(|| given.trim().to_lowercase(), |known| known.name.into())
}

fn price(cost: &Node<'_>) -> Option<Value> {
    let [input, output, read, write] =
        ["input", "output", "cacheRead", "cacheWrite"].map(|name| cost.get(name).number());
    Some(json!({"input": input?, "output": output?, "cache_read": read, "cache_write": write}))
}
