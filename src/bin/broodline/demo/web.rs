//! `broodline demo --web`: the real gateway and page, on a store that is thrown away.

use broodline::config::{Address, MAIN_AGENT};
use broodline::gateway::{Gateway, Standalone, Token};
use broodline::store::Sqlite;
use broodline::tools::{Canvas, Read, Workspace};
use broodline::{Agent, Keys, Supervisor};
use tokio_util::sync::CancellationToken;

use super::presenter::{Presenter, Weigh};
use super::{files, surveyor};
use crate::commands::serve;
use crate::stop::{Interrupts, Stop};
use crate::ui::terminal::{note, print};

const TASK: &str = "Survey this folder";

pub(crate) async fn on_the_page(listen: Option<Address>) -> Result<(), Stop> {
    let (mut interrupts, listener, token) = (Interrupts::catch()?, serve::bind(listen)?, Token::random());
    let state = tempfile::Builder::new().prefix("broodline-demo-").tempdir()?;
    let store = Sqlite::open(state.path().join("store.db"))?;
    let gateway = Gateway::without_config(demo_agents(store), token.clone()).start().await?;
    gateway.supervisor().spawn(MAIN_AGENT, TASK).key("survey").await?;
    note(
        "Subagents survey the text files of this folder, read-only. One of them will ask for your approval.",
    );
    note("The model is no LLM: it follows fixed rules, and its price is made up. The rest is real.");
    note("Open this. Ctrl-C stops, and leaves nothing behind.\n");
    print(&serve::page_address(listener.local_addr()?, &token))?;
    serve::until_interrupted(gateway, listener, &mut interrupts, &CancellationToken::new()).await
}

fn demo_agents(store: Sqlite) -> Standalone {
    let files = files::choose();
    let keys = Keys::new("demo", surveyor::KEYS);
    let workspace = Workspace::new(".");
    let agent = Agent::new(Presenter { files: files.clone(), keys: keys.clone() })
        .tool(Read::new(workspace.clone()))
        .tool(Canvas::new(workspace))
        .tool(Weigh(files));
    let builder = Supervisor::builder(store).agent(MAIN_AGENT, agent).lane("subagent", 3);
    Standalone::new(builder).agent(MAIN_AGENT, "demo/rules").keys("demo", keys).hint(TASK)
}
