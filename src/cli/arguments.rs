use std::path::PathBuf;

use broodline::Thinking;
use clap::{Args, Parser, Subcommand};

const AFTER_HELP: &str = "\
A TARGET is a session's key, id, label or name, or the start of its id.
Exit status: 0 complete; 1 ended otherwise, or refused; 2 bad usage or config; 130 interrupted, and resumable.";

/// Runs trees of LLM agents: supervised, steerable, and whole again after kill -9.
#[derive(Parser)]
#[command(name = "broodline", version, after_help = AFTER_HELP)]
pub(super) struct Arguments {
    #[command(flatten)]
    pub(super) places: Places,
    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Args)]
pub(super) struct Places {
    /// The config [default: broodline.toml here, else in your config folder]
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// The folder of the store [default: .broodline]
    #[arg(long, global = true, value_name = "DIR")]
    pub(super) state: Option<PathBuf>,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Run a task until its tree settles, and print the answer
    Run(RunOptions),
    /// Finish unfinished trees
    Resume {
        /// Only the tree of this session
        target: Option<String>,
        /// Print events, one JSON object a line, instead of answers
        #[arg(long)]
        json: bool,
    },
    /// List every session
    Tree {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print a session's transcript
    Log {
        target: String,
        /// Print its events, one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Abort what a session is doing, and give it a new instruction
    Steer {
        target: String,
        /// The instruction, or - to read it from stdin
        message: String,
    },
    /// Add a message to a session's next request
    Send {
        target: String,
        /// The message, or - to read it from stdin
        message: String,
    },
    /// End a session and its descendants
    Kill { target: String },
    /// Shorten the history that a session's model sees; its log stays whole
    Compact { target: String },
    /// List the models and the health of each key
    Models {
        /// Only this provider, which need not be in the config
        provider: Option<String>,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Check the config, the store and each provider, and say what to mend
    Doctor,
    /// Survey this folder with subagents, through a steer, a rate limit and a kill -9; needs no key
    Demo {
        /// Be the process that gets killed, on this store
        #[arg(long, hide = true)]
        first_process: Option<PathBuf>,
    },
}

#[derive(Args)]
pub(super) struct RunOptions {
    /// The model, such as openai/gpt-5.2 or ollama/qwen3
    #[arg(long, value_name = "PROVIDER/MODEL")]
    pub(super) model: Option<String>,
    /// Where the model's provider is, such as http://127.0.0.1:8080/v1
    #[arg(long, value_name = "URL")]
    pub(super) base_url: Option<String>,
    /// How hard to think: off, minimal, low, medium, high, xhigh or max
    #[arg(long, value_name = "LEVEL")]
    pub(super) thinking: Option<Thinking>,
    /// A PNG, JPEG, GIF or WebP file to show with the task; may be repeated
    #[arg(long, value_name = "FILE")]
    pub(super) image: Vec<PathBuf>,
    /// Start or continue the session of this name, which stays open afterwards
    #[arg(long, value_name = "NAME")]
    pub(super) session: Option<String>,
    /// Print events, one JSON object a line, instead of the answer
    #[arg(long)]
    pub(super) json: bool,
    /// What to do, or - to read it from stdin
    pub(super) task: String,
}
