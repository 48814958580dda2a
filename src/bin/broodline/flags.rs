//! The flags that several commands share.

use std::num::NonZeroU64;

use broodline::config::MAIN_AGENT;
use broodline::{Budget, Money, Thinking};
use clap::Args;

/// The flags of both `run` and `map`.
#[derive(Args, Default)]
pub(crate) struct TaskOptions {
    /// One of the config's agents
    #[arg(long, value_name = "NAME", default_value = MAIN_AGENT, value_parser = |name: &str| Ok::<_, String>(name.to_lowercase()))]
    pub(crate) agent: String,
    /// The model, such as openai/gpt-5.2 or ollama/qwen3
    #[arg(long, value_name = "PROVIDER/MODEL")]
    pub(crate) model: Option<String>,
    /// The base URL of the model's provider, such as http://127.0.0.1:8080/v1
    #[arg(long, value_name = "URL")]
    pub(crate) base_url: Option<String>,
    /// The reasoning effort: off, minimal, low, medium, high, xhigh or max
    #[arg(long, value_name = "LEVEL")]
    pub(crate) thinking: Option<Thinking>,
    /// A JSON Schema that the answer must match: a file, or the JSON itself
    #[arg(long, value_name = "FILE")]
    pub(crate) schema: Option<String>,
    /// A command that must pass before the answer is accepted; for map, {} and $ITEM are the item
    #[arg(long, value_name = "COMMAND")]
    pub(crate) check: Option<String>,
    #[command(flatten)]
    pub(crate) budget: BudgetOptions,
}

#[derive(Args, Default)]
pub(crate) struct BudgetOptions {
    /// The maximum number of tokens to spend in total
    #[arg(long, value_name = "N", value_parser = count)]
    max_tokens: Option<NonZeroU64>,
    /// The maximum cost in total, at the prices in the config
    #[arg(long, value_name = "AMOUNT", value_parser = amount)]
    max_cost: Option<Money>,
}

impl BudgetOptions {
    pub(crate) fn budget(&self) -> Budget {
        let mut budget = Budget::default();
        budget.max_tokens = self.max_tokens.map(Into::into);
        budget.max_cost = self.max_cost;
        budget
    }
}

/// The text that ends a command's help.
pub(crate) fn example(arguments: &str) -> String {
    format!("Example:\n  broodline {arguments}")
}

fn count(text: &str) -> Result<NonZeroU64, &'static str> {
    text.replace('_', "").parse().map_err(|_| "expected a whole number above 0, such as 500_000")
}

fn amount(text: &str) -> Result<Money, &'static str> {
    let amount = text.parse().ok().filter(|amount: &f64| amount.is_finite() && *amount > 0.0);
    amount.map(Money::from).ok_or("expected a number above 0, such as 2.50")
}
