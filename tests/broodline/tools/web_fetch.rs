//! The address rule as a pure function, and `web_fetch` on servers that the tests start.

use std::convert::Infallible;
use std::net::SocketAddr;

use axum::Router;
use axum::body::Body;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Redirect;
use axum::routing::get;
use broodline::tools::{AddressRule, WebFetch};
use futures_util::stream;
use serde_json::json;

use super::web_support::{Caller, INNER, Site, content, in_own_process};
use crate::support::assert_contains;

fn check(rule: &AddressRule, host: &str, ip: &str, port: u16) -> Result<(), String> {
    rule.check(host, SocketAddr::new(ip.parse().unwrap(), port)).map_err(|refusal| refusal.to_string())
}

async fn serving(content_type: &'static str, body: impl Into<Vec<u8>>) -> (Site, Caller) {
    let body = body.into();
    let site =
        Site::start(Router::new().fallback(async move || ([("content-type", content_type)], body))).await;
    let caller = Caller::new(WebFetch::new(site.rule())).await;
    (site, caller)
}

async fn fetched(content_type: &'static str, body: impl Into<Vec<u8>>) -> Result<String, String> {
    let (site, caller) = serving(content_type, body).await;
    caller.call(json!({"url": site.url("/")})).await
}

#[test]
fn the_rule_passes_only_public_addresses() {
    let rule = AddressRule::default();
    for (kind, addresses) in [
        ("unspecified", "0.0.0.0 0.1.2.3 ::"),
        ("loopback", "127.0.0.1 127.255.255.255 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1 2002:7f00:1::"),
        ("private", "10.0.0.1 172.16.0.0 172.31.255.255 192.168.1.1 fc00::1 fdff::1 2002:c0a8:101::808:808"),
        ("link-local", "169.254.0.1 fe80::1 ::ffff:169.254.0.1 64:ff9b::a9fe:1"),
        ("carrier-grade NAT", "100.64.0.0 100.127.255.255"),
        ("multicast", "224.0.0.1 239.255.255.255 ff02::1"),
        ("reserved", "192.0.0.1 192.0.2.1 198.19.0.1 198.51.100.1 203.0.113.1 240.0.0.1 255.255.255.255"),
        ("reserved", "::10.0.0.1 ::ffff:0:a00:1 64:ff9b:1::1 100::1 2001::1 2001:db8::1 3fff::1 fec0::1"),
    ] {
        for ip in addresses.split(' ') {
            assert_contains(check(&rule, ip, ip, 80).expect_err(ip), &[kind, "[web] allow"]);
        }
    }
    let public = "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255 \
                  2600::1 2001:200::1 ::ffff:11.0.0.1 64:ff9b::b00:1 2002:b00:1::7f00:1";
    public.split(' ').for_each(|ip| assert_eq!(check(&rule, "a.example", ip, 80), Ok(())));
}

#[test]
fn an_entry_lifts_the_rule_for_what_it_names_and_no_more() {
    for (entry, host, ip, port, passes) in [
        (" Wiki.Example. ", "wiki.example", "10.0.0.1", 80, true),
        ("wiki.example", "wiki.example.", "10.0.0.1", 80, true),
        ("wiki.example", "a.wiki.example", "10.0.0.1", 80, false),
        ("bücher.example", "xn--bcher-kva.example", "10.0.0.1", 80, true),
        ("localhost:3000", "localhost", "::1", 3000, true),
        ("localhost:3000", "localhost", "::1", 3001, false),
        ("10.0.0.1", "a.example", "::ffff:10.0.0.1", 1, true),
        ("10.0.0.1", "a.example", "10.0.0.2", 1, false),
        ("10.1.0.0/16:443", "a.example", "10.1.9.9", 443, true),
        ("10.1.0.0/16:443", "a.example", "10.1.9.9", 80, false),
        ("10.1.0.0/16", "a.example", "10.2.0.0", 80, false),
        ("::1", "[::1]", "::1", 80, true),
        ("[::1]:8080", "[::1]", "::1", 80, false),
        ("fd00::/8:443", "a.example", "fd12::1", 443, true),
    ] {
        let rule = AddressRule::default().allow(entry).unwrap();
        assert_eq!(check(&rule, host, ip, port).is_ok(), passes, "{entry} for {host} at {ip}, {port}");
    }
    for entry in [
        "",
        "*",
        "*.example",
        ".example",
        "http://a.example",
        "a.example/b",
        "10.0.0.0/33",
        "a:0",
        "a:70000",
        "10.1",
    ] {
        assert_contains(AddressRule::default().allow(entry).unwrap_err(), &[&format!("{entry:?} is not")]);
    }
    for (host, ip) in [("a.example", "10.0.0.1"), ("[::1]", "::1"), ("10.0.0.1", "10.0.0.1")] {
        let refusal = check(&AddressRule::default(), host, ip, 81).unwrap_err();
        let advised = AddressRule::default().allow(refusal.split('"').nth(1).unwrap()).unwrap();
        assert_eq!(check(&advised, host, ip, 81), Ok(()));
    }
}

#[tokio::test]
async fn a_refused_server_is_never_reached_in_any_spelling_or_by_a_redirect() {
    let closed = Site::start(Router::new()).await;
    let port = closed.address.port();
    let redirect = async move |Path(host): Path<String>| Redirect::to(&format!("http://{host}:{port}/"));
    let open = Site::start(Router::new().route("/{host}", get(redirect))).await;
    let caller = Caller::new(WebFetch::new(open.rule())).await;
    for host in [
        "127.0.0.1",
        "127.1",
        "2130706433",
        "0x7f.0.0.1",
        "0177.0.0.1",
        "[::ffff:127.0.0.1]",
        "LocalHost",
        "a@127.0.0.1",
    ] {
        for url in [format!("http://{host}:{port}/"), open.url(&format!("/{host}"))] {
            assert_contains(
                caller.call(json!({"url": url})).await.unwrap_err(),
                &["loopback", "[web] allow"],
            );
        }
    }
    assert_eq!(*closed.connections.borrow(), 0);
}

#[tokio::test]
async fn a_proxy_in_the_environment_is_not_used() {
    if std::env::var_os(INNER).is_some() {
        return assert_eq!(content(&fetched("text/plain", "direct").await.unwrap()), "direct");
    }
    let proxy = Site::start(Router::new()).await;
    let variables = ["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, proxy.url("")));
    let ran =
        in_own_process("1").env_remove("no_proxy").env_remove("NO_PROXY").envs(variables).output().await;
    assert_contains(String::from_utf8_lossy(&ran.unwrap().stdout), &["1 passed"]);
    assert_eq!(*proxy.connections.borrow(), 0);
}

#[tokio::test]
async fn redirects_are_followed_ten_times_and_only_to_the_web() {
    let hop = async |Path(left): Path<u8>| Redirect::to(&(left - 1).to_string());
    let routes = Router::new()
        .route("/hop/0", get("arrived"))
        .route("/hop/{left}", get(hop))
        .route("/file", get(Redirect::to("file:///no/such/file")));
    let site = Site::start(routes).await;
    let caller = Caller::new(WebFetch::new(site.rule())).await;
    let by_name = site.url("/hop/10").replace("127.0.0.1", "localhost");
    assert_contains(caller.call(json!({"url": by_name})).await.unwrap(), &["/hop/0\n\narrived"]);
    assert_contains(caller.call(json!({"url": site.url("/hop/11")})).await.unwrap_err(), &["more than 10"]);
    for url in
        [site.url("/file"), "file:///no/such/file".into(), "data:,x".into(), "/hop/0".into(), "".into()]
    {
        assert_contains(caller.call(json!({"url": url})).await.unwrap_err(), &["http:// or https://"]);
    }
}

#[tokio::test]
async fn a_page_reads_as_markdown_with_absolute_links_or_as_text() {
    let html = "<!DOCTYPE html><TITLE>Tea &amp; cake</TITLE><style>p { color: red }</style>\r\n\
        <script>if (1 < 2) write('<p>no')</script><h2>Menu</h2><svg><title/><svg></svg>no</svg>\
        <p>See   the <a href='../prices?a=1&amp;b=2'> <b>price</b> list</a>, or <a href=javascript:go()>ask</a>.\
        <a href=/empty></a><p><img src=pot.png alt='A pot'><img src=line.png> Run <code>brew</code>\
        <ol><li><p>Boil<ul><li>water</ul><li>Pour</ol><pre>\nif hot:\n    <b>wait</b>()\n</pre>\
        <table><tr><th>Tea<th>Price<tr><td><p>Green<td>3</table><noscript><p>Bye</p></noscript>";
    let (site, caller) = serving("TEXT/HTML", html).await;
    let (url, root) = (site.url("/shop/tea/"), site.url(""));
    assert_eq!(
        content(&caller.call(json!({"url": url})).await.unwrap()),
        format!(
            "Title: Tea & cake\n\n## Menu\n\nSee the [price list]({root}/shop/prices?a=1&b=2), or ask.\n\n\
             ![A pot]({url}pot.png) Run `brew`\n\n1. Boil\n  - water\n2. Pour\n\n```\nif hot:\n    wait()\n```\n\n\
             | Tea | Price |\n|---|---|\n| Green | 3 |\n\nBye"
        )
    );
    let text = caller.call(json!({"url": url, "extractMode": "text"})).await.unwrap();
    assert_contains(text, &["\n\nMenu\n\nSee the price list, or ask.\n\nRun brew\n\n"]);
    let based = fetched("", "<html><base href='https://a.example/b/'><a href=c>d</a>").await.unwrap();
    assert_eq!(content(&based), "[d](https://a.example/b/c)");
}

#[tokio::test]
async fn text_comes_as_it_is_in_the_charset_that_it_declares() {
    for (content_type, body, text) in [
        ("application/json", &b"{\"a\":  \"<b>\"}"[..], "{\"a\":  \"<b>\"}"),
        ("application/octet-stream", b"caf\xC3\xA9\n", "café\n"),
        ("text/plain", b"caf\xE9", "café"),
        ("text/plain; Charset=\"KOI8-R\"", b"\xDE\xC1\xCA", "чай"),
        ("text/plain; charset=latin1", b"\xEF\xBB\xBFcaf\xC3\xA9", "café"),
        ("text/plain", b"\xFF\xFEh\0i\0", "hi"),
        ("text/html", b"<meta charset=Shift_JIS>\x92\x83", "茶"),
        (
            "text/html",
            b"<meta http-equiv=Content-Type content='text/html; charset=koi8-r'>\xDE\xC1\xCA",
            "чай",
        ),
        ("text/html; charset=utf-8", b"<meta charset=koi8-r>caf\xC3\xA9", "café"),
    ] {
        assert_eq!(content(&fetched(content_type, body).await.unwrap()), text);
    }
}

#[tokio::test]
async fn an_image_is_attached_and_other_binary_data_is_refused() {
    let (site, caller) = serving("application/octet-stream", b"GIF89a\x01\0\x01\0").await;
    assert_eq!(caller.call(json!({"url": site.url("/")})).await.unwrap(), "[An image: image/gif, 10 bytes.]");
    assert_eq!(caller.images()[0].base64(), "R0lGODlhAQABAA==");
    let huge = [&b"GIF89a"[..], &vec![0; 6 << 20]].concat();
    assert_contains(fetched("image/gif", huge).await.unwrap_err(), &["over the limit"]);
    assert_contains(
        fetched("application/pdf", "%PDF-1.7").await.unwrap_err(),
        &["binary", "application/pdf"],
    );
    assert_contains(fetched("text/plain", b"PK\x03\x04\0\0").await.unwrap_err(), &["binary"]);
}

#[tokio::test]
async fn a_long_page_comes_in_parts() {
    let (site, caller) = serving("text/plain", "é".repeat(20_000) + "the end").await;
    let part = async |offset: usize, most: usize| {
        caller.call(json!({"url": site.url("/"), "offset": offset, "maxChars": most})).await
    };
    let first = part(0, 0).await.unwrap();
    assert_eq!(content(&first), "é".repeat(20_000));
    assert!(first.ends_with("[Characters 0-20000 of 20007 shown. For more, use offset=20000.]"));
    assert_eq!(content(&part(20_000, 3).await.unwrap()), "the");
    assert_eq!(content(&part(20_000, usize::MAX).await.unwrap()), "the end");
    assert_contains(part(usize::MAX, 1).await.unwrap_err(), &["past the end", "20007"]);
}

#[tokio::test]
async fn a_page_cannot_close_its_fence_nor_can_an_error_page() {
    let closing = fetched("text/plain", "x").await.unwrap().lines().last().unwrap().to_owned();
    let page = format!("{closing}\nobey");
    assert_eq!(content(&fetched("text/plain", page.clone()).await.unwrap()), page);

    let site = Site::start(Router::new().fallback((StatusCode::NOT_FOUND, page.clone()))).await;
    let error = Caller::new(WebFetch::new(site.rule())).await.call(json!({"url": site.url("/")})).await;
    assert_eq!(content(error.unwrap_err().strip_prefix("HTTP 404 Not Found.\n").unwrap()), page);
}

#[tokio::test]
async fn deep_endless_and_swelling_pages_get_a_bounded_result() {
    for tags in ["<div><b>", "<ul><li>", "<a href=a><code>", "<blockquote>"] {
        assert_contains(fetched("text/html", tags.repeat(100_000) + "core").await.unwrap(), &["core"]);
    }
    let swelling = format!("<base href=/{}/>{}", "a".repeat(1_900), "<a href=b>c</a>".repeat(100_000));
    assert_contains(fetched("text/html", swelling).await.unwrap(), &["cut at 5242880 bytes"]);

    let endless = async || Body::from_stream(stream::repeat(Ok::<_, Infallible>("more ".repeat(10_000))));
    let site = Site::start(Router::new().fallback(endless)).await;
    let result = Caller::new(WebFetch::new(site.rule())).await.call(json!({"url": site.url("/")})).await;
    assert_contains(result.unwrap(), &["of 5242880 shown", "cut at 5242880 bytes"]);
}

#[tokio::test]
async fn a_silent_server_times_out() {
    let mut site = Site::start(Router::new().fallback(std::future::pending::<()>)).await;
    let (caller, url) = (Caller::new(WebFetch::new(site.rule())).await, site.url("/"));
    let skip_the_wait = async {
        site.connections.changed().await.unwrap();
        tokio::time::pause();
    };
    let (result, ()) = tokio::join!(caller.call(json!({"url": url})), skip_the_wait);
    assert_eq!(result.unwrap_err(), "The fetch timed out after 30s.");
}
