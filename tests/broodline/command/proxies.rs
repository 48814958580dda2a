//! Reaching a provider through a proxy.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::support::model_server::{Answer, ModelServer};
use crate::support::project::{Project, Running};

/// Serves one SOCKS5 client, joins it to `server` whatever it asks for, and returns the host that it asked for.
async fn socks_proxy(listener: TcpListener, server: String) -> String {
    let (mut client, _) = listener.accept().await.unwrap();
    let [_version, methods] = client.read_u16().await.unwrap().to_be_bytes();
    client.read_exact(&mut vec![0; methods.into()]).await.unwrap();
    client.write_all(&[5, 0]).await.unwrap();
    assert_eq!(client.read_u32().await.unwrap().to_be_bytes(), [5, 1, 0, 3], "it connects to a name");
    let mut host = vec![0; client.read_u8().await.unwrap().into()];
    client.read_exact(&mut host).await.unwrap();
    let _port = client.read_u16().await.unwrap();
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await.unwrap();
    let _ = tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await.unwrap()).await;
    String::from_utf8(host).unwrap()
}

#[tokio::test]
async fn a_socks_proxy_in_all_proxy_carries_the_calls() {
    let server = ModelServer::start(|_| Answer::text("done")).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy_url = format!("socks5h://{}", listener.local_addr().unwrap());
    let proxy = tokio::spawn(socks_proxy(listener, server.url.replace("http://", "").replace("/v1", "")));
    let project = Project::empty();
    let mut run =
        project.command(&["run", "--model", "far/m", "--base-url", "http://model.invalid/v1", "task"]);
    assert_eq!(Running::from(run.env("ALL_PROXY", proxy_url)).finish().await.succeeded(), "done");
    assert_eq!(proxy.await.unwrap(), "model.invalid");
}
