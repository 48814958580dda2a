use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;

use broodline::app::Options;
use broodline::config::{Address, ConfigDuration, MAIN_AGENT};
use broodline::{Budget, Consent, Money, Thinking};
use clap::{Args, Parser, Subcommand};

use crate::commands::skills::SkillsCommand;

const AFTER_HELP: &str = "\
A TARGET is a session's key, id, label or name, or the start of its id.
Exit status: 0 complete; 1 ended otherwise, or refused; 2 bad usage or config; 130 interrupted, and resumable.";

/// Runs trees of LLM agents: supervised, steerable, and whole again after kill -9.
#[derive(Parser)]
#[command(name = "broodline", version, after_help = AFTER_HELP)]
pub(crate) struct Arguments {
    #[command(flatten)]
    pub(crate) global: GlobalArgs,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Args)]
pub(crate) struct GlobalArgs {
    /// The config [default: the project's broodline.toml, else the one in your config directory]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The directory of the store and the token [default: one for this project, in ~/.local/state/broodline]
    #[arg(long, global = true, value_name = "DIR")]
    state: Option<PathBuf>,
    /// A PostgreSQL database to be the store instead, as postgres://USER@HOST/DATABASE
    #[arg(long, global = true, value_name = "URL")]
    store: Option<String>,
}

impl From<GlobalArgs> for Options {
    fn from(args: GlobalArgs) -> Self {
        let mut options = Self::default();
        options.config = args.config;
        options.state = args.state;
        options.store = args.store;
        options.pdf_parser = std::env::current_exe().ok();
        options
    }
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a task until its tree settles, and print the answer
    #[command(after_help = example("run --check 'cargo test' --max-tokens 500_000 'Fix the parser'"))]
    Run(RunOptions),
    /// Run one agent for each item of a list, and print a row for each
    #[command(after_help = example("map 'Review {}' --each 'src/**/*.rs' --reduce 'List the worst faults'"))]
    Map(MapOptions),
    /// Continue a session that has ended, with its history kept
    #[command(after_help = example("retry parser 'Finish the last module' --timeout 10m"))]
    Retry(RetryOptions),
    /// Finish unfinished trees
    #[command(after_help = example("resume"))]
    Resume {
        /// Only the tree of this session
        target: Option<String>,
        /// Print events, one JSON object a line, instead of answers
        #[arg(long)]
        json: bool,
    },
    /// List every session
    #[command(after_help = example("tree --json"))]
    Tree {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print a session's transcript
    #[command(after_help = example("log parser"))]
    Log {
        target: String,
        /// Print its events, one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Print a session and its descendants with all their events, one JSON object a line
    #[command(after_help = example("export parser > parser.jsonl"))]
    Export { target: String },
    /// Abort what a session is doing, and give it a new instruction
    #[command(after_help = example("steer parser 'Only look at error handling' --wait"))]
    Steer(Words),
    /// Add a message to a session's next request
    #[command(after_help = example("send parser 'The tests are in tests/parse.rs'"))]
    Send(Words),
    /// Answer a session's question
    #[command(after_help = example("answer planner 'Use the second design'"))]
    Answer(Words),
    /// Allow or deny a call that waits for approval; with no target, list them
    #[command(after_help = example("approve builder always"))]
    Approve(ApproveOptions),
    /// Say what became of a steer, a message or an answer
    #[command(after_help = example("receipt parser 2"))]
    Receipt { target: String, number: u64 },
    /// End a session and its descendants
    #[command(after_help = example("kill parser"))]
    Kill { target: String },
    /// End a session and its descendants, and free its name for a fresh one
    #[command(after_help = example("reset notes"))]
    Reset { target: String },
    /// End a session and its descendants, and remove them from the store
    #[command(after_help = example("delete notes"))]
    Delete { target: String },
    /// Remove old trees and conversations, and give their disk space back
    #[command(after_help = example("gc --older-than 7d --dry-run"))]
    Gc(crate::commands::gc::GcOptions),
    /// Shorten the history that a session's model sees; its log stays whole
    #[command(after_help = example("compact notes"))]
    Compact { target: String },
    /// Add, list and change the jobs that run at set times
    #[command(subcommand)]
    Cron(crate::commands::cron::CronCommand),
    /// Stay up: serve the page and the API, finish unfinished trees, and run the schedules
    #[command(after_help = example("serve --listen 8000"))]
    Serve {
        /// HOST:PORT, or a port on loopback [default: 127.0.0.1:7433, or any free port if that is taken]
        #[arg(long, value_name = "ADDRESS")]
        listen: Option<Address>,
    },
    /// List the nodes on a PostgreSQL store, with their load
    #[command(after_help = example("nodes --store postgres://me@localhost/agents"))]
    Nodes {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Move the store to PostgreSQL
    #[command(subcommand)]
    Store(crate::commands::cluster::StoreCommand),
    /// Give another agent durable subagents, over MCP on stdin and stdout
    #[command(after_help = example("mcp --max-tokens 200_000"))]
    Mcp(McpOptions),
    /// List the models and the health of each key
    #[command(after_help = example("models ollama"))]
    Models {
        /// Only this provider, which need not be in the config
        provider: Option<String>,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// List the tools that a session gets, and the rule that removes each other
    #[command(after_help = example("tools --depth 1"))]
    Tools(PreviewOptions),
    /// Print a session's system prompt, with the tokens that each part costs
    #[command(after_help = example("prompt --agent reviewer"))]
    Prompt(PreviewOptions),
    /// List or install skills
    #[command(subcommand)]
    Skills(SkillsCommand),
    /// Write a first config, for the keys and local servers that it finds
    #[command(after_help = example("init --base-url http://127.0.0.1:8080/v1"))]
    Init {
        /// Use the Chat Completions server here, and look for no other
        #[arg(long, value_name = "URL")]
        base_url: Option<String>,
    },
    /// Check the config, or print its schema
    #[command(subcommand)]
    Config(crate::commands::setup::ConfigCommand),
    /// Let a config that came with a clone run programs, loosen the sandbox and use your keys
    #[command(after_help = example("trust"))]
    Trust(crate::commands::trust::TrustOptions),
    /// Print the gateway's token
    #[command(after_help = example("token"))]
    Token,
    /// Find this project's state directory, or get it back after a move
    #[command(subcommand)]
    State(crate::commands::state::StateCommand),
    /// Print a script that completes commands in a shell
    #[command(after_help = example("completions bash > broodline.bash"))]
    Completions { shell: clap_complete::Shell },
    /// Move in from another program
    #[cfg(feature = "import-openclaw")]
    #[command(subcommand)]
    Import(crate::commands::import::ImportCommand),
    /// Check the config, the store, the sandbox and each provider, and say what to mend
    #[command(after_help = example("doctor"))]
    Doctor,
    /// Be the process in which the tool `pdf` parses a file
    #[command(hide = true)]
    PdfText { pages: String },
    /// Survey this folder with subagents, through a steer, a rate limit and a kill -9; needs no key
    #[command(after_help = example("demo --web"))]
    Demo {
        /// Show a survey on the gateway's page instead
        #[arg(long)]
        web: bool,
        /// Where to serve that page
        #[arg(long, value_name = "ADDRESS", requires = "web")]
        listen: Option<Address>,
        /// Be the process that gets killed, on this store
        #[arg(long, hide = true)]
        first_process: Option<PathBuf>,
    },
}

impl Command {
    /// Whether it runs agents, programs or providers as the config says, and so may have to ask for trust.
    pub(crate) fn runs_config(&self) -> bool {
        matches!(
            self,
            Self::Run(_)
                | Self::Map(_)
                | Self::Retry(_)
                | Self::Resume { .. }
                | Self::Compact { .. }
                | Self::Cron(_)
                | Self::Serve { .. }
                | Self::Models { .. }
                | Self::Tools(_)
                | Self::Prompt(_)
                | Self::Skills(_)
                | Self::Doctor
        )
    }
}

#[derive(Args)]
pub(crate) struct Words {
    pub(crate) target: String,
    /// The text, or - to read it from stdin
    pub(crate) message: String,
    /// Wait until it has been applied, and fail if it never is
    #[arg(long)]
    pub(crate) wait: bool,
}

#[derive(Args)]
pub(crate) struct ApproveOptions {
    /// The session that waits, or one above it
    pub(crate) target: Option<String>,
    /// once; always, for exactly this in this store; or deny
    #[arg(default_value = "once", value_parser = consent)]
    pub(crate) consent: Consent,
    /// Only if this is still the number of its request
    #[arg(long, value_name = "N", requires = "target")]
    pub(crate) request: Option<u32>,
    /// Ask again about what is always allowed and holds this text
    #[arg(long, value_name = "TEXT", conflicts_with = "target")]
    pub(crate) revoke: Option<String>,
}

#[derive(Args)]
pub(crate) struct PreviewOptions {
    /// One of the config's agents
    #[arg(long, value_name = "NAME", default_value = MAIN_AGENT)]
    pub(crate) agent: String,
    /// 0 for a root, 1 for its subagent, and so on
    #[arg(long, value_name = "N")]
    pub(crate) depth: Option<usize>,
    /// The agent of its ancestors [default: its own]
    #[arg(long, value_name = "NAME")]
    pub(crate) parent: Option<String>,
    /// Its model [default: the agent's]
    #[arg(long, value_name = "PROVIDER/MODEL")]
    pub(crate) model: Option<String>,
    /// The channel by which its task came
    #[arg(long, value_name = "NAME")]
    pub(crate) channel: Option<String>,
    /// For a task that is not the owner's
    #[arg(long)]
    pub(crate) guest: bool,
    /// Print JSON
    #[arg(long)]
    pub(crate) json: bool,
}

/// What `run` and `map` both take.
#[derive(Args, Default)]
pub(crate) struct TaskOptions {
    /// One of the config's agents
    #[arg(long, value_name = "NAME", default_value = MAIN_AGENT, value_parser = |name: &str| Ok::<_, String>(name.to_lowercase()))]
    pub(crate) agent: String,
    /// The model, such as openai/gpt-5.2 or ollama/qwen3
    #[arg(long, value_name = "PROVIDER/MODEL")]
    pub(crate) model: Option<String>,
    /// Where the model's provider is, such as http://127.0.0.1:8080/v1
    #[arg(long, value_name = "URL")]
    pub(crate) base_url: Option<String>,
    /// How hard to think: off, minimal, low, medium, high, xhigh or max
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
    /// The most tokens to spend in all
    #[arg(long, value_name = "N", value_parser = count)]
    max_tokens: Option<NonZeroU64>,
    /// The most money to spend in all, by the prices in the config
    #[arg(long, value_name = "AMOUNT", value_parser = amount)]
    max_cost: Option<Money>,
}

#[derive(Args)]
pub(crate) struct RunOptions {
    #[command(flatten)]
    pub(crate) terms: TaskOptions,
    /// A PNG, JPEG, GIF or WebP file to show with the task; may be repeated
    #[arg(long, value_name = "FILE")]
    pub(crate) image: Vec<PathBuf>,
    /// Start or continue the session of this name, which stays open afterwards
    #[arg(long, value_name = "NAME")]
    pub(crate) session: Option<String>,
    /// Print events, one JSON object a line, instead of the answer
    #[arg(long)]
    pub(crate) json: bool,
    /// What to do, or - to read it from stdin
    pub(crate) task: String,
}

#[derive(Args)]
pub(crate) struct MapOptions {
    /// The task, in which {} stands for the item, and {NAME} for a field of a row
    pub(crate) template: String,
    /// Take the files of the workspace that match, such as 'src/**/*.rs'
    #[arg(long, value_name = "GLOB", conflicts_with = "from")]
    pub(crate) each: Vec<String>,
    /// Take the lines of this file, or its rows if it is CSV, TSV, JSONL or a JSON array [default: stdin]
    #[arg(long, value_name = "FILE")]
    pub(crate) from: Option<PathBuf>,
    /// How to read the list [default: by its extension, else as lines or JSONL]
    #[arg(long, value_name = "FORMAT", ignore_case = true, conflicts_with = "each")]
    pub(crate) input_format: Option<InputFormat>,
    /// The character between the cells of a table, or `tab` [default: the one that fits]
    #[arg(long, value_name = "CHAR", value_parser = separator, conflicts_with = "each")]
    pub(crate) separator: Option<u8>,
    /// How to print the results
    #[arg(long, value_name = "FORMAT", ignore_case = true, default_value = "jsonl")]
    pub(crate) format: OutputFormat,
    /// How many items to work on at once
    #[arg(long, short, value_name = "N", default_value = "8")]
    pub(crate) jobs: NonZeroUsize,
    /// Then have an agent do this with all the results
    #[arg(long, value_name = "PROMPT")]
    pub(crate) reduce: Option<String>,
    /// Continue the items that failed in an earlier run
    #[arg(long)]
    pub(crate) retry_failed: bool,
    /// The name of the batch; a new name starts afresh [default: one made from the command]
    #[arg(long)]
    pub(crate) name: Option<String>,
    #[command(flatten)]
    pub(crate) terms: TaskOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum InputFormat {
    Lines,
    Jsonl,
    Json,
    Csv,
    Tsv,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum OutputFormat {
    #[value(alias = "json")]
    Jsonl,
    Csv,
    Table,
}

fn separator(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("give one ASCII character other than a quote, or `tab`"),
    }
}

#[derive(Args)]
pub(crate) struct McpOptions {
    /// The model for every spawn [default: its agent's]
    #[arg(long, value_name = "PROVIDER/MODEL")]
    pub(crate) model: Option<String>,
    /// Where the model's provider is
    #[arg(long, value_name = "URL")]
    pub(crate) base_url: Option<String>,
    /// For each spawn, which may ask for less.
    #[command(flatten)]
    pub(crate) budget: BudgetOptions,
}

#[derive(Args)]
pub(crate) struct RetryOptions {
    pub(crate) target: String,
    /// How to go on, or - to read that from stdin
    pub(crate) message: Option<String>,
    /// Go on with another model
    #[arg(long, value_name = "PROVIDER/MODEL")]
    pub(crate) model: Option<String>,
    /// The time that it gets, such as 10m; 0 is no limit
    #[arg(long, value_name = "TIME")]
    pub(crate) timeout: Option<ConfigDuration>,
    #[command(flatten)]
    pub(crate) budget: BudgetOptions,
    /// Print events, one JSON object a line, instead of the answer
    #[arg(long)]
    pub(crate) json: bool,
}

impl BudgetOptions {
    /// `earlier`, with the limits that were given in place of its own.
    pub(crate) fn over(&self, earlier: Budget) -> Budget {
        let budget = self.max_tokens.into_iter().map(Into::into).fold(earlier, Budget::max_tokens);
        self.max_cost.into_iter().fold(budget, Budget::max_cost)
    }
}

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

fn consent(text: &str) -> Result<Consent, &'static str> {
    serde_json::from_value(text.to_lowercase().trim_start_matches("allow-").into())
        .map_err(|_| "expected once, always or deny")
}
