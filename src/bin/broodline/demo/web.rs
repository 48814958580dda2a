//! `broodline demo --web`: the real gateway and dashboard, on a store that is thrown away.

use broodline::config::{Address, MAIN_AGENT};
use broodline::gateway::{Gateway, Standalone, Token};
use broodline::store::Sqlite;
use broodline::tools::{Canvas, Read, Workspace};
use broodline::{Agent, Keys, Supervisor};
use tokio_util::sync::CancellationToken;

use super::dashboard_model::{DashboardModel, Weigh};
use super::{files, survey_model};
use crate::commands::serve;
use crate::error::CliError;
use crate::signals::Interrupts;
use crate::ui::terminal::{eprint, print};

const TASK: &str = "Survey this directory";

pub(crate) async fn in_dashboard(listen: Option<Address>) -> Result<(), CliError> {
    let mut interrupts = Interrupts::catch()?;
    let listener = serve::bind(listen)?;
    let token = Token::random();
    let state = tempfile::Builder::new().prefix("broodline-demo-").tempdir()?;
    let store = Sqlite::open(state.path().join("store.db"))?;
    let gateway = Gateway::without_config(demo_agents(store), token.clone()).start().await?;
    gateway.supervisor().spawn(MAIN_AGENT, TASK).key("survey").await?;
    eprint(
        "Subagents survey the text files of this directory, read-only. One of them will ask for your approval.",
    );
    eprint("The model is no LLM: it follows fixed rules, and its price is made up. The rest is real.");
    eprint("Open this. Ctrl-C stops, and leaves nothing behind.\n");
    print(&serve::dashboard_url(listener.local_addr()?, &token))?;
    serve::until_interrupted(gateway, listener, &mut interrupts, &CancellationToken::new()).await
}

fn demo_agents(store: Sqlite) -> Standalone {
    let files = files::choose();
    let keys = Keys::new("demo", survey_model::KEYS);
    let workspace = Workspace::new(".");
    let agent = Agent::new(DashboardModel { files: files.clone(), keys: keys.clone() })
        .tool(Read::new(workspace.clone()))
        .tool(Canvas::new(workspace))
        .tool(Weigh(files));
    let builder = Supervisor::builder(store).agent(MAIN_AGENT, agent).lane("subagent", 3);
    Standalone::new(builder).agent(MAIN_AGENT, "demo/rules").keys("demo", keys).hint(TASK)
}
