//! The HTTP server: its routes and their handlers, authentication, and the limits on connections.

mod api;
mod event_stream;
mod extract;
mod listener;
mod middleware;
mod openapi;
mod response;
mod routes;

pub(crate) use self::listener::accept_loop;
pub(crate) use self::routes::router;
