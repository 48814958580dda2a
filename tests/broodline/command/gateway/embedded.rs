//! The gateway as a library: mounted in an embedder's router, and with a channel of theirs.

mod extending;
mod mounting;
mod polling_bot;
mod telegram;

use broodline::app::{App, Options};
use broodline::gateway::{Gateway, GatewayBuilder, Token};
use reqwest::{Client, Method, RequestBuilder};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::scripted_server;
use crate::support::model_server::ModelServer;
use crate::support::served::TOKEN;

/// A config and its state, on which one gateway after another can run.
struct Home {
    dir: TempDir,
    model: ModelServer,
}

impl Home {
    async fn new() -> Self {
        let (model, _) = scripted_server().await;
        let dir = tempfile::tempdir().unwrap();
        let config = format!(
            "model = \"local/big\"\n[gateway]\ndrain_timeout = \"100ms\"\n[providers.local]\nbase_url = \"{}\"\n",
            model.url
        );
        std::fs::create_dir(dir.path().join("work")).unwrap();
        std::fs::write(dir.path().join("work/broodline.toml"), config).unwrap();
        Self { dir, model }
    }

    /// Puts this text before the config's first key.
    fn prepend_config(&self, text: &str) {
        let file = self.dir.path().join("work/broodline.toml");
        std::fs::write(&file, format!("{text}\n{}", std::fs::read_to_string(&file).unwrap())).unwrap();
    }

    async fn app(&self) -> App {
        let options = Options::default().config(self.dir.path().join("work/broodline.toml"));
        options.state(self.dir.path().join("state")).open().await.unwrap()
    }

    async fn builder(&self) -> GatewayBuilder {
        Gateway::builder(self.app().await, Token::new(TOKEN).unwrap())
    }
}

/// An embedder's own server.
struct Site {
    url: String,
    client: Client,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Site {
    async fn serve(router: axum::Router) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            client: Client::builder().no_proxy().tls_certs_only([]).build().unwrap(),
            _server: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future())),
        }
    }

    fn anonymous(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}{path}", self.url))
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url)).bearer_auth(TOKEN)
    }
}

async fn stop(gateway: Gateway) {
    gateway.run_until(async {}).await.unwrap();
}
