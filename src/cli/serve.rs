//! `broodline serve`: the gateway, with the schedules and the unfinished trees of one config.

mod chores;
mod desk;

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use broodline::store::Postgres;
use broodline::{Settings, async_trait};
use futures_util::FutureExt;
use futures_util::future::join;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;

use self::chores::Chores;
use self::desk::Desk;
use super::arguments::Places;
use super::scope::Scope;
use super::stop::{Interrupts, Stop};
use super::terminal;
use crate::config::{Address, Config, Providers, TOKEN_VARIABLE, token_file};
use crate::gateway::{Backlog, Gateway, Link, Offer, Plan, Planner, Ready, Token};

const USUAL_PORT: u16 = 7433;
/// Connections that the system holds until they are accepted.
const BACKLOG: u32 = 4_096;

pub(super) async fn serve(places: &Places, listen: Option<Address>) -> Result<(), Stop> {
    let config = Config::load(&places.config_source(None))?;
    let mut interrupts = Interrupts::catch()?;
    let listener = bind(listen.or(config.listen()))?;
    let (token, whence) = token(places)?;
    let (desk, printing) = Desk::new(places);
    let address = listener.local_addr()?;
    let label = format!(
        "{} pid {} http://{address}",
        rustix::system::uname().nodename().to_string_lossy(),
        std::process::id()
    );
    let planner = FromConfig { places: places.clone(), desk: desk.clone(), label };
    let ready = Gateway::prepare(planner, token.clone()).await.map_err(Stop::Usage)?;

    terminal::note(&format!("Listening on http://{address}, with the token in {whence}. Ctrl-C stops."));
    // Anything but a terminal may be a log that others read.
    if io::stderr().is_terminal() && whence != TOKEN_VARIABLE {
        terminal::note(&format!("The page: {}", page_address(address, &token)));
    }
    if !address.ip().is_loopback() {
        terminal::note(
            "warning: other machines can reach this, and it has no TLS; put a proxy that has in front of it",
        );
    }
    let stop = CancellationToken::new();
    let stop_with_output = stop.clone().drop_guard();
    let printer = tokio::spawn(terminal::apart(printing.print()).inspect(|_| drop(stop_with_output)));
    until_interrupted(ready, listener, &mut interrupts, &stop).await?;
    let printed = tokio::select! {
        ((), printed) = join(desk.close(), printer) => printed.map_err(io::Error::from)?,
        () = interrupts.next() => Ok(()),
    };
    terminal::note(&format!("Stopped. `{}` goes on from here.", places.command("serve")));
    printed
}

/// The first interrupt drains it.
pub(super) async fn until_interrupted(
    ready: Ready,
    listener: TcpListener,
    interrupts: &mut Interrupts,
    stop: &CancellationToken,
) -> Result<(), Stop> {
    let twice = async {
        interrupts.next().await;
        stop.cancel();
        interrupts.next().await;
    };
    tokio::select! {
        served = ready.serve(listener, stop.cancelled()) => Ok(served?),
        () = twice => Err(Stop::Interrupted("Interrupted. Nothing is lost.".into())),
    }
}

pub(super) fn bind(given: Option<Address>) -> Result<TcpListener, Stop> {
    let listen = |address: SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    let on_loopback = |port| listen((Ipv4Addr::LOCALHOST, port).into());
    match given {
        Some(Address(address)) => {
            listen(address).map_err(|cause| Stop::Failed(format!("cannot listen on {address}: {cause}")))
        }
        None => Ok(on_loopback(USUAL_PORT).or_else(|_| on_loopback(0))?),
    }
}

/// A browser sends no fragment to the server, so the token is in no log of requests.
pub(super) fn page_address(mut address: SocketAddr, token: &Token) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("http://{address}/#token={}", token.expose())
}

/// With where it is from.
fn token(places: &Places) -> Result<(Token, String), Stop> {
    let unusable =
        |whence: &str, cause: String| Stop::Usage(format!("cannot use the token in {whence}: {cause}"));
    if let Some(given) = std::env::var_os(TOKEN_VARIABLE).filter(|given| !given.is_empty()) {
        let token =
            Token::new(&given.to_string_lossy()).map_err(|cause| unusable(TOKEN_VARIABLE, cause.into()))?;
        return Ok((token, TOKEN_VARIABLE.into()));
    }
    let file = token_file(places.folder());
    let (token, whence) =
        (places.create_folder().and_then(|()| Token::kept_in(&file)), file.display().to_string());
    Ok((token.map_err(|cause| unusable(&whence, cause.to_string()))?, whence))
}

struct FromConfig {
    places: Places,
    desk: Desk,
    /// For `broodline nodes`.
    label: String,
}

#[async_trait]
impl Planner for FromConfig {
    async fn plan(&self, link: &Link) -> Result<Plan, String> {
        let config = Config::load(&self.places.config_source(None)).map_err(|error| error.to_string())?;
        let (places, plain) = (&self.places, |stop: Stop| stop.to_string());
        if config.database(places.store.as_deref())?.as_ref() != places.database().map_err(plain)? {
            return Err("another `store` takes a restart".into());
        }
        let (heartbeat, channels) = (config.heartbeat()?, config.channels()?);
        let (database, equip) =
            (places.connect().await.map_err(plain)?, |agent| link.equip(agent, config.has_channels()));
        let builder = places.builder_on(database.clone()).map_err(plain)?;
        let builder = places.equip(builder, &config, None, Some(&equip)).await.map_err(plain)?;
        let (builder, scope) = match &database {
            Some(database) => {
                database.join(&self.label).await.map_err(|error| error.to_string())?;
                (builder.restore(true).node(), Arc::new(Scope::of_a_node()))
            }
            None => (builder, Arc::new(Scope::new(&config))),
        };
        let offer = offer(&config, Arc::clone(&scope), database)?;
        let (chores, listener) = Chores::new(
            config,
            scope,
            heartbeat,
            self.desk.clone(),
            offer.faults.values().cloned().collect(),
        );
        let chores = Box::new(|supervisor| chores.run(supervisor).boxed());
        Ok(Plan { builder: builder.on_event(listener), offer, channels, chores })
    }
}

fn offer(config: &Config, scope: Arc<Scope>, database: Option<Postgres>) -> Result<Offer, String> {
    let (providers, mut agents, mut faults) = (Providers::new(config), BTreeMap::new(), BTreeMap::new());
    for agent in config.agent_names() {
        let is_outside = config.outside_of(agent).is_some();
        let model = config.model_of(agent).filter(|_| !is_outside);
        let fault = match &model {
            Some(name) => providers
                .model(name, &Settings::new())
                .err()
                .map(|cause| format!("cannot use `{name}`: {cause}")),
            None => (!is_outside).then(|| "has no model; set `model` in the config".into()),
        };
        faults.extend(fault.map(|fault| (agent.to_owned(), format!("the agent `{agent}` {fault}"))));
        agents.insert(agent.to_owned(), model);
    }
    let keys_of = |name: String| {
        Some((name.clone(), providers.provider(&name, &Settings::new()).ok()?.key_list().clone()))
    };
    Ok(Offer {
        file: config.source.file().map(Into::into),
        agents,
        faults,
        settings: config.root_settings()?,
        covers: Arc::new(move |settings| scope.covers(settings)),
        keys: config.providers_in_use().into_iter().filter_map(keys_of).collect(),
        limits: if database.is_some() { config.node_limits() } else { config.gateway_limits() },
        hint: None,
        listen: config.listen(),
        backlog: database.map(backlog),
    })
}

/// A count that fails refuses nothing: storing the task waits for the database, as every write does.
fn backlog(database: Postgres) -> Backlog {
    Arc::new(move |most| {
        let database = database.clone();
        Box::pin(async move {
            database.backlog(most).await.unwrap_or_else(|error| {
                tracing::warn!(%error, "cannot count the trees that wait for a node");
                0
            })
        })
    })
}
