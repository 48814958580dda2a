//! `broodline demo --web`: the real gateway and page, on a store that is thrown away.

use std::path::PathBuf;

use broodline::app::Instance;
use broodline::config::{Address, Config, MAIN_AGENT};
use broodline::gateway::{Gateway, Link, Offer, Plan, Planner, Token};
use broodline::store::Sqlite;
use broodline::tools::{Canvas, Read, Workspace};
use broodline::{Agent, Keys, Supervisor, async_trait};
use futures_util::FutureExt;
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
    let planner = Demo { store: state.path().join("store.db"), files: files::choose() };
    let ready = Gateway::prepare(planner, token.clone()).await.map_err(Stop::Failed)?;
    note(
        "Subagents survey the text files of this folder, read-only. One of them will ask for your approval.",
    );
    note("The model is no LLM: it follows fixed rules, and its price is made up. The rest is real.");
    note("Open this. Ctrl-C stops, and leaves nothing behind.\n");
    print(&serve::page_address(listener.local_addr()?, &token))?;
    serve::until_interrupted(ready, listener, &mut interrupts, &CancellationToken::new()).await
}

struct Demo {
    store: PathBuf,
    files: Vec<String>,
}

#[async_trait]
impl Planner for Demo {
    async fn plan(&self, _: &Link) -> Result<Plan, String> {
        let (keys, workspace) = (Keys::new("demo", surveyor::KEYS), Workspace::new("."));
        let agent = Agent::new(Presenter { files: self.files.clone(), keys: keys.clone() })
            .tool(Read::new(workspace.clone()))
            .tool(Canvas::new(workspace))
            .tool(Weigh(self.files.clone()));
        let offer = Offer {
            file: None,
            agents: [(MAIN_AGENT.into(), Some("demo/rules".into()))].into(),
            faults: Default::default(),

            keys: vec![("demo".into(), keys)],
            limits: Config::default().gateway_limits(),
            hint: Some(TASK.into()),
            listen: None,
        };
        let begin = async |instance: Instance| {
            instance.supervisor().spawn(MAIN_AGENT, TASK).key("survey").await.map(drop)
        };
        let store = Sqlite::open(&self.store).map_err(|error| error.to_string())?;
        let builder = Supervisor::builder(store).agent(MAIN_AGENT, agent).lane("subagent", 3);
        Ok(Plan {
            builder: builder.into(),
            offer,
            channels: Vec::new(),
            chores: Box::new(move |instance| begin(instance).boxed()),
        })
    }
}
