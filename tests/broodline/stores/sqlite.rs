use std::fs;

use broodline::store::{Batch, Query, Sqlite, Store};
use futures_util::FutureExt;
use rusqlite::Connection;

use super::{accept, create};
use crate::support::{assert_contains, eventually};

#[test]
fn a_file_that_is_not_ours_to_open_is_refused_by_name_and_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let [newer, foreign, junk] = ["newer", "foreign", "junk"].map(|name| folder.path().join(name));
    drop(Sqlite::open(&newer).unwrap());
    Connection::open(&newer).unwrap().pragma_update(None, "user_version", 99).unwrap();
    Connection::open(&foreign).unwrap().execute_batch("CREATE TABLE recipes (name)").unwrap();
    fs::write(&junk, "not a database ".repeat(100)).unwrap();
    for (path, parts) in [
        (newer, ["format 99", "upgrade"]),
        (foreign, ["another program's", "foreign"]),
        (junk, ["damaged", "backup"]),
    ] {
        let before = fs::read(&path).unwrap();
        assert_contains(Sqlite::open(&path).unwrap_err(), &parts);
        assert_eq!(fs::read(&path).unwrap(), before);
    }
    assert_contains(
        Sqlite::open(folder.path().join("no/such/folder")).unwrap_err(),
        &["check that its folder exists"],
    );
}

#[test]
fn many_can_create_one_store_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    let barrier = std::sync::Barrier::new(8);
    std::thread::scope(|threads| {
        for _ in 0..8 {
            threads.spawn(|| {
                barrier.wait();
                Sqlite::open(&path).unwrap()
            });
        }
    });
    let mode: String =
        Connection::open(&path).unwrap().query_row("PRAGMA journal_mode", [], |row| row.get(0)).unwrap();
    assert_eq!(mode, "wal");
}

#[tokio::test]
async fn a_reader_that_is_not_being_polled_holds_up_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let store = Sqlite::open(folder.path().join("store.db")).unwrap();
    let mut stalled = [store.rows(Query::All), store.rows(Query::All)];
    stalled.iter_mut().for_each(|read| drop(read.now_or_never()));
    assert_eq!(eventually("the read", store.rows(Query::Roots)).await, Ok(Vec::new()));
}

#[tokio::test]
async fn once_a_newer_version_has_migrated_the_store_an_open_one_writes_nothing_more() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store.db");
    let store = Sqlite::open(&path).unwrap();
    accept(&store, [create(1)]).await;
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let late = store.write(Batch::new(vec![create(2)]).into()).await;
    assert_contains(late.unwrap_err(), &["format 99", "upgrade"]);
    assert_eq!(store.rows(Query::All).await.unwrap().len(), 1);
}
