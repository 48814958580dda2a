//! `broodline serve`: the gateway, with the schedules and the unfinished trees of one config.

mod printer;

use std::io::{self, IsTerminal};
use std::net::{Ipv4Addr, SocketAddr};

use broodline::app::{App, Notice};
use broodline::config::{Address, TOKEN_VARIABLE};
use broodline::gateway::{Gateway, Token};
use futures_util::FutureExt;
use futures_util::future::join;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;

use crate::error::CliError;
use crate::signals::Interrupts;
use crate::ui::terminal;

const DEFAULT_PORT: u16 = 7433;
/// Connections that the system holds until they are accepted.
const BACKLOG: u32 = 4_096;

pub(crate) async fn serve(app: &App, listen: Option<Address>) -> Result<(), CliError> {
    let config = app.load_config()?;
    let mut interrupts = Interrupts::catch()?;
    let listener = bind(listen.or(config.listen()))?;
    let (token, source) = token(app)?;
    let (entries, queue) = tokio::sync::mpsc::channel(printer::MAX_WAITING);
    let (hints, sender) = (app.clone(), entries.clone());
    let on_notice = move |notice: Notice<'_>| {
        if let Some(entry) = printer::describe(&hints, notice) {
            let _ = sender.try_send(Some(entry));
        }
    };
    let address = listener.local_addr()?;
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let label = format!("{host} pid {} http://{address}", std::process::id());
    let builder = Gateway::builder(app.clone(), token.clone()).node_label(label);
    let started = builder.on_notice(on_notice).start().await;
    let gateway = started.map_err(|error| CliError::Usage(error.to_string()))?;

    terminal::eprint(&format!("Listening on http://{address}, with the token in {source}. Ctrl-C stops."));
    // Anything but a terminal may be a log that others read.
    if io::stderr().is_terminal() && source != TOKEN_VARIABLE {
        terminal::eprint(&format!("Dashboard: {}", dashboard_url(address, &token)));
    }
    if !address.ip().is_loopback() {
        terminal::eprint(
            "warning: other machines can reach this, and it has no TLS; put a TLS proxy in front of it",
        );
    }
    let stop = CancellationToken::new();
    let stop_with_output = stop.clone().drop_guard();
    let print_task =
        tokio::spawn(terminal::on_output_thread(printer::print(queue)).inspect(|_| drop(stop_with_output)));
    until_interrupted(gateway, listener, &mut interrupts, &stop).await?;
    let printed = tokio::select! {
        (_, printed) = join(entries.send(None), print_task) => printed.map_err(io::Error::from)?,
        () = interrupts.next() => Ok(()),
    };
    terminal::eprint(&format!("Stopped. `{}` goes on from here.", app.command_line("serve")));
    printed
}

/// Serves until the first interrupt, which drains the gateway. A second one stops it at once.
pub(crate) async fn until_interrupted(
    gateway: Gateway,
    listener: TcpListener,
    interrupts: &mut Interrupts,
    stop: &CancellationToken,
) -> Result<(), CliError> {
    let twice = async {
        interrupts.next().await;
        stop.cancel();
        interrupts.next().await;
    };
    tokio::select! {
        served = gateway.serve(listener, stop.cancelled()) => Ok(served?),
        () = twice => Err(CliError::Interrupted("Interrupted. Nothing is lost.".into())),
    }
}

pub(crate) fn bind(given: Option<Address>) -> Result<TcpListener, CliError> {
    let listen = |address: SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    let on_loopback = |port| listen((Ipv4Addr::LOCALHOST, port).into());
    match given {
        Some(Address(address)) => {
            listen(address).map_err(|cause| CliError::Failed(format!("cannot listen on {address}: {cause}")))
        }
        None => Ok(on_loopback(DEFAULT_PORT).or_else(|_| on_loopback(0))?),
    }
}

/// A browser sends no fragment to the server, so the token is in no log of requests.
pub(crate) fn dashboard_url(mut address: SocketAddr, token: &Token) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("http://{address}/#token={}", token.expose())
}

/// `broodline token`. It makes the token if there is none yet, so a script may ask before `serve` has started.
pub(crate) fn print_token(app: &App) -> Result<(), CliError> {
    Ok(terminal::print(token(app)?.0.expose())?)
}

/// Returns the token, and the name of the variable or file that it came from.
fn token(app: &App) -> Result<(Token, String), CliError> {
    let unusable =
        |source: &str, cause: String| CliError::Usage(format!("cannot use the token in {source}: {cause}"));
    if let Some(given) = std::env::var_os(TOKEN_VARIABLE).filter(|given| !given.is_empty()) {
        let token = Token::new(&given.to_string_lossy())
            .map_err(|cause| unusable(TOKEN_VARIABLE, cause.to_string()))?;
        return Ok((token, TOKEN_VARIABLE.into()));
    }
    let file = app.token_file();
    let source = file.display().to_string();
    app.create_state_dir().map_err(|cause| unusable(&source, cause.to_string()))?;
    Ok((Token::load_or_create(&file).map_err(|cause| unusable(&source, cause.to_string()))?, source))
}
