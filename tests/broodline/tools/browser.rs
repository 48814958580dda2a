//! `browser` on a real Chromium, with pages that the tests serve.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{Html, Redirect};
use axum::routing::{get, post};
use broodline::tools::{AddressRule, Browser};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::net::UdpSocket;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::web_support::{Caller, INNER, Site, content, in_own_process};
use crate::support::lifeline::Lifeline;
use crate::support::project::Project;
use crate::support::{assert_contains, eventually, skip};

/// Many Chromiums at once would starve each other, and the other tests.
async fn turn_with_chromium() -> Option<SemaphorePermit<'static>> {
    static TURNS: Semaphore = Semaphore::const_new(2);
    let path = std::env::var_os("PATH").unwrap_or_default();
    if !std::env::split_paths(&path).any(|folder| folder.join("chromium").is_file()) {
        skip("chromium is not on PATH");
        return None;
    }
    TURNS.acquire().await.ok()
}

fn page(html: impl Into<String>) -> Router {
    Router::new().route("/", get(Html(html.into())))
}

/// Opens the site's first page in a new session, and also returns the tool's text for that page.
async fn visit(routes: Router) -> (Site, Caller, String) {
    let site = Site::start(routes).await;
    let caller = Caller::new(Browser::new(site.rule())).await;
    let first = open(&caller, &site.url("/")).await.unwrap();
    (site, caller, first)
}

async fn open(caller: &Caller, url: &str) -> Result<String, String> {
    caller.call(json!({"action": "open", "url": url})).await
}

async fn click(caller: &Caller, element: &str) -> Result<String, String> {
    caller.call(json!({"action": "click", "ref": element})).await
}

async fn fill(caller: &Caller, element: &str, text: &str) -> Result<String, String> {
    caller.call(json!({"action": "type", "ref": element, "text": text})).await
}

fn script(project: &Project, name: &str, commands: &str) -> PathBuf {
    project.write(name, format!("#!/bin/sh\ncd \"${{0%/*}}\"; {commands}"));
    fs::set_permissions(project.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    project.path(name)
}

/// Chromium, after a script that records its start and holds the lifeline open.
fn watched_chromium(project: &Project) -> PathBuf {
    let record = "echo $$ >>starts; env >environment; exec 9>lifeline; echo >&9";
    script(project, "watched", &format!("{record}; exec chromium \"$@\""))
}

fn home_of_chromium(project: &Project) -> PathBuf {
    project.read("environment").lines().find_map(|line| line.strip_prefix("HOME=")).unwrap().into()
}

#[tokio::test]
async fn a_page_reads_as_it_shows_with_a_ref_for_each_control() {
    let Some(_turn) = turn_with_chromium().await else { return };
    let html = "<title>Shop</title><h1>Tea</h1><p>Fresh <b>green</b>\n tea. <a href=/more>More</a></p>\
        <p hidden>no <button>no</button></p><p style=visibility:hidden>no</p><details><summary>Why</summary>no</details>\
        <table><tr><td>Pot<td>3</table><label>Name <input value=A></label><input type=password value=no>\
        <input type=checkbox checked><select><option>S<option selected>L</select><div id=host>slotted</div>\
        <iframe srcdoc='<button onclick=\"this.textContent = event.isTrusted\">Framed</button>'></iframe>\
        <script>host.attachShadow({mode: 'open'}).innerHTML = '<button disabled><slot></slot></button>';\
        document.body.append('Scripted \\ud800'); Array.from = getComputedStyle = null</script>";
    let (site, caller, first) = visit(page(html)).await;
    assert_contains(&first, &[&format!("URL: {}\nTitle: Shop\n", site.url("/"))]);
    assert_eq!(
        content(&first),
        "# Tea\nFresh green tea. [e1 link More]\n[e2 button Why]\nPot | 3\n\
         Name [e3 input value=\"A\"] [e4 password filled] [e5 checkbox checked] [e6 select \"S\" \"L\"*]\n\
         [e7 button disabled slotted]\n[e8 button Framed]\nScripted \u{fffd}"
    );
    assert_contains(click(&caller, "e8").await.unwrap(), &["[e8 button true]"]);
    assert_eq!(click(&caller, "e7").await.unwrap_err(), "e7 is disabled.");
    assert_eq!(fill(&caller, "e1", "x").await.unwrap_err(), "e1 takes no text.");
    assert_eq!(content(&caller.call(json!({"action": "read", "offset": 2})).await.unwrap())[..3], *"Tea");

    caller.call(json!({"action": "screenshot", "ref": "e8"})).await.unwrap();
    // The start of a PNG file that is 1280 by 800.
    assert!(caller.images()[0].base64().starts_with("iVBORw0KGgoAAAANSUhEUgAABQAAAAMg"));
    caller.finish().await;
}

#[tokio::test]
async fn typing_and_clicks_are_real_events_and_wait_for_the_page_that_they_bring() {
    let Some(_turn) = turn_with_chromium().await else { return };
    let form = "<form method=post action=/order><input name=a value=old onkeydown='keys.value += +event.isTrusted'>\
        <textarea name=b>old</textarea><select name=c><option>S<option>L</select><input name=d type=date>\
        <input name=e value=old><input type=hidden name=keys id=keys><div style=height:3000px></div><button>Go</button>";
    let slowly = async |body: String| {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        Html(format!("<xmp>{body}</xmp><a href=/>Back</a>"))
    };
    let (_site, caller, _) = visit(page(form).route("/order", post(slowly))).await;
    for (element, text) in [("e1", "é'\"x"), ("e2", "1\n2"), ("e3", "l"), ("e4", "2030-12-31"), ("e5", "")] {
        fill(&caller, element, text).await.unwrap();
    }
    assert_eq!(fill(&caller, "e3", "XL").await.unwrap_err(), "e3 has no such option.");
    assert_eq!(
        content(&click(&caller, "e6").await.unwrap()),
        "a=%C3%A9%27%22x&b=1%0D%0A2&c=L&d=2030-12-31&e=&keys=1111\n[e7 link Back]"
    );
    assert_contains(click(&caller, "e1").await.unwrap_err(), &["not on this page"]);
    click(&caller, "e7").await.unwrap();
    let submitted = caller.call(json!({"action": "type", "ref": "e8", "text": "new", "submit": true})).await;
    assert_contains(submitted.unwrap(), &["a=new&b=old"]);
    caller.finish().await;
}

#[tokio::test]
async fn dialogs_new_tabs_and_downloads_do_not_hang_it() {
    let Some(_turn) = turn_with_chromium().await else { return };
    let html = "<script>alert('Hello'); alert('\\ud800'); onbeforeunload = (event) => event.preventDefault()</script>\
        <button onclick=\"this.textContent = confirm('Sure?')\">Ask</button><a href=/tab target=_blank>Tab</a>\
        <a href=/file download>File</a><input type=file><button onclick=print()>Print</button>\
        <p style=position:relative><button>Under</button><span style=position:absolute;inset:0></span></p>\
        <a href=/locked>Leave</a>";
    let routes = page(html)
        .route(
            "/tab",
            get(Html("<script>alert('In the tab')</script><button onclick=window.close()>Close</button>")),
        )
        .route("/file", get(([("content-disposition", "attachment")], "data")))
        .route("/locked", get((StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic")], "Who?")));
    let (site, caller, first) = visit(routes).await;
    assert_contains(first, &["A dialog was accepted: Hello"]);
    assert_contains(click(&caller, "e1").await.unwrap(), &["dismissed", "Sure?", "[e1 button false]"]);
    let confirmed = caller.call(json!({"action": "click", "ref": "e1", "confirm": true})).await;
    assert_contains(confirmed.unwrap(), &["[e1 button true]"]);
    assert_contains(click(&caller, "e2").await.unwrap(), &["new tab", "In the tab", "[e8 button Close]"]);
    assert_contains(click(&caller, "e8").await.unwrap(), &["[e2 link Tab]"]);
    assert_contains(click(&caller, "e3").await.unwrap(), &["A download was refused."]);
    assert_contains(click(&caller, "e4").await.unwrap(), &["asked for a file"]);
    click(&caller, "e5").await.unwrap();
    assert_contains(click(&caller, "e6").await.unwrap_err(), &["something covers it"]);
    assert_contains(click(&caller, "e7").await.unwrap_or_else(|error| error), &["401"]);
    assert_contains(open(&caller, &site.url("/file")).await.unwrap_err(), &["A download was refused."]);
    assert_contains(open(&caller, &site.url("/missing")).await.unwrap_err(), &["HTTP 404"]);
    caller.finish().await;
}

#[tokio::test]
async fn the_address_rule_holds_for_all_that_a_page_loads() {
    let Some(_turn) = turn_with_chromium().await else { return };
    let (closed, udp) = (Site::start(Router::new()).await, UdpSocket::bind("127.0.0.1:0").await.unwrap());
    let (at, port, stun) = (closed.address, closed.address.port(), udp.local_addr().unwrap());
    let project = Project::empty();
    project.write("file", "private");
    let file = format!("file://{}", project.path("file").display());
    let html = format!(
        "<a href={file}>File</a><a href=http://{at}/>Away</a><img src=http://{at}/><iframe src=http://localhost:{port}/></iframe>
        <iframe src={file}></iframe><link rel=preconnect href=http://{at}><script>
        const peer = new RTCPeerConnection({{iceServers: [{{urls: ['stun:{stun}', 'turn:{at}?transport=tcp'], username: 'a', credential: 'b'}}]}});
        peer.createDataChannel(''); peer.setLocalDescription();
        const worker = new Worker(URL.createObjectURL(new Blob([`fetch('http://{at}/').catch(() => postMessage(0))`])));
        Promise.all([
            fetch('http://[::ffff:127.0.0.1]:{port}/').catch(() => 0),
            new WebTransport('https://{stun}/').ready.catch(() => 0),
            new Promise((done) => new WebSocket('ws://{at}/').onerror = done),
            new Promise((done) => worker.onmessage = done),
        ]).then(() => document.body.append('All failed'))</script>"
    );
    let routes = page(html).route("/away", get(Redirect::to(&closed.url("/"))));
    let (site, caller, mut read) = visit(routes.route("/file", get(Redirect::to(&file)))).await;
    assert_contains(&read, &["Note: Refused", "[web] allow"]);
    while !read.contains("All failed") {
        read = caller.call(json!({"action": "read"})).await.unwrap();
    }
    assert!(!click(&caller, "e1").await.unwrap().contains("private"));
    assert_contains(click(&caller, "e2").await.unwrap_err(), &["loopback", "[web] allow"]);
    for url in [closed.url("/"), site.url("/away")] {
        assert_contains(open(&caller, &url).await.unwrap_err(), &["loopback", "[web] allow"]);
    }
    assert_contains(open(&caller, &site.url("/file")).await.unwrap_err(), &["UNSAFE_REDIRECT"]);
    for url in [&file, &format!("view-source:{file}"), "chrome://version", "javascript:1"] {
        assert_contains(open(&caller, url).await.unwrap_err(), &["http:// or https://"]);
    }
    caller.finish().await;
    assert_eq!(*closed.connections.borrow(), 0);
    udp.into_std().unwrap().recv(&mut [0]).unwrap_err();
}

#[tokio::test]
async fn sessions_share_one_chromium_but_no_cookies_and_it_ends_with_the_last() {
    let Some(_turn) = turn_with_chromium().await else { return };
    let greet =
        async |headers: HeaderMap| ([("set-cookie", "seen=1")], format!("{:?}", headers.get("cookie")));
    let (site, project) = (Site::start(Router::new().route("/", get(greet))).await, Project::empty());
    let mut lifeline = Lifeline::new(&project.path(""));
    let browser = Browser::new(site.rule()).program(watched_chromium(&project));
    let (one, two) = (Caller::new(browser.clone()).await, Caller::new(browser).await);
    let url = site.url("/");
    assert_eq!(content(&open(&one, &url).await.unwrap()), "None");
    assert_eq!(content(&open(&one, &url).await.unwrap()), "Some(\"seen=1\")");
    assert_eq!(content(&open(&two, &url).await.unwrap()), "None");
    lifeline.started().await;
    one.finish().await;
    assert_eq!(content(&open(&two, &url).await.unwrap()), "Some(\"seen=1\")");
    two.finish().await;
    assert_eq!((project.read("starts").lines().count(), home_of_chromium(&project).exists()), (1, false));
    lifeline.all_gone().await;
}

#[tokio::test]
async fn chromium_is_started_again_if_it_dies() {
    let Some(_turn) = turn_with_chromium().await else { return };
    let (site, project) = (Site::start(page("here")).await, Project::empty());
    let caller = Caller::new(Browser::new(site.rule()).program(watched_chromium(&project))).await;
    open(&caller, &site.url("/")).await.unwrap();
    kill_process(Pid::from_raw(project.read("starts").trim().parse().unwrap()).unwrap(), Signal::KILL)
        .unwrap();
    assert_contains(caller.call(json!({"action": "read"})).await.unwrap_err(), &["Chromium has stopped"]);
    assert_eq!(content(&open(&caller, &site.url("/")).await.unwrap()), "here");
    caller.finish().await;
}

#[tokio::test]
async fn a_page_that_never_yields_is_closed_and_the_next_one_opens() {
    let Some(_turn) = turn_with_chromium().await else { return };
    let mut signal = Site::start(Router::new()).await;
    let html = format!(
        "<button onclick=\"const call = new XMLHttpRequest(); call.open('GET', '{}', false);
         try {{ call.send() }} finally {{ for (;;); }}\">Spin</button>",
        signal.url("/")
    );
    let site = Site::start(page(html)).await;
    let caller = Caller::new(Browser::new(site.rule().allow(&signal.address.to_string()).unwrap())).await;
    open(&caller, &site.url("/")).await.unwrap();
    let skip_the_wait = async {
        eventually("the script to run", signal.connections.changed()).await.unwrap();
        tokio::time::pause();
    };
    let (result, ()) = tokio::join!(click(&caller, "e1"), skip_the_wait);
    tokio::time::resume();
    assert_contains(result.unwrap_err(), &["did not respond"]);
    assert_eq!(content(&open(&caller, &site.url("/")).await.unwrap()), "[e2 button Spin]");
    caller.finish().await;
}

#[tokio::test]
async fn chromium_gets_none_of_our_keys_and_does_not_survive_kill_9() {
    if let Ok(inner) = std::env::var(INNER) {
        let (address, program) = inner.split_once(' ').unwrap();
        let caller =
            Caller::new(Browser::new(AddressRule::default().allow(address).unwrap()).program(program)).await;
        open(&caller, &format!("http://{address}/")).await.unwrap();
        return std::future::pending().await;
    }
    let Some(_turn) = turn_with_chromium().await else { return };
    let (mut site, project) = (Site::start(page("here")).await, Project::empty());
    let mut lifeline = Lifeline::new(&project.path(""));
    let mut process = in_own_process(&format!("{} {}", site.address, watched_chromium(&project).display()));
    let mut process = process.env("SOME_API_KEY", "sk-secret").stdout(Stdio::null()).spawn().unwrap();
    lifeline.started().await;
    eventually("the page to be asked for", site.connections.changed()).await.unwrap();
    process.kill().await.unwrap();
    lifeline.all_gone().await;
    assert!(!project.read("environment").contains("sk-secret"));
    fs::remove_dir_all(home_of_chromium(&project)).unwrap();
}

#[tokio::test]
async fn a_link_starts_no_other_program() {
    let Some(_turn) = turn_with_chromium().await else { return };
    if std::env::var_os(INNER).is_some() {
        let (_site, caller, _) = visit(page("<a href=mailto:a@b.example>Write</a>")).await;
        click(&caller, "e1").await.unwrap();
        return caller.finish().await;
    }
    let project = Project::empty();
    script(&project, "xdg-email", "touch started");
    let path = format!("{}:{}", project.path("").display(), std::env::var("PATH").unwrap());
    let ran = in_own_process("1").env("PATH", path).output().await.unwrap();
    assert_contains(String::from_utf8_lossy(&ran.stdout), &["1 passed"]);
    assert!(!project.path("started").exists());
}

#[tokio::test]
async fn chromium_finds_no_program_that_an_agent_could_have_written() {
    if let Ok(program) = std::env::var(INNER) {
        let site = Site::start(page("here")).await;
        let caller = Caller::new(Browser::new(site.rule()).program(program)).await;
        return assert_contains(open(&caller, &site.url("/")).await.unwrap_err(), &["did not start"]);
    }
    let project = Project::empty();
    let program = script(&project, "not-chromium", "echo \"$PATH\" >path");
    let mut inner = in_own_process(&program.to_string_lossy());
    let path = format!("{}:.:/usr/bin", project.path("").display());
    let ran = inner.current_dir(project.path("")).env("PATH", path).output().await.unwrap();
    assert_contains(String::from_utf8_lossy(&ran.stdout), &["1 passed"]);
    assert_eq!(project.read("path").trim().split(':').skip(1).collect::<Vec<_>>(), ["/usr/bin"]);
}

#[tokio::test]
async fn bad_calls_and_a_missing_program_get_errors_that_name_the_cause() {
    let site = Site::start(page("here")).await;
    let caller = Caller::new(Browser::new(site.rule()).program("/no/such/chromium")).await;
    for (arguments, cause) in [
        (json!({"action": "scroll"}), "screenshot"),
        (json!({"action": "open"}), "needs a url"),
        (json!({"action": "read"}), "No page is open"),
        (json!({"action": "open", "url": site.url("/")}), "/no/such/chromium"),
    ] {
        assert_contains(caller.call(arguments).await.unwrap_err(), &[cause]);
    }
}
