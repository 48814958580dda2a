//! A supervision tree with no model at all: plain async functions that count the words of some books.
//!
//! The disk fails once, halfway through a book. The whole job starts over by its policy, and yet no page
//! is read twice.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use broodline::store::Memory;
use broodline::{BoxError, Context, OnFailure, Restarts, Supervisor};

const BOOKS: [&[&str]; 2] = [&["call me Ishmael", "some years ago"], &["it was", "the best", "of times"]];
const FAILING_READ: usize = 4;
static READS: AtomicUsize = AtomicUsize::new(0);

fn read(book: usize, page: usize) -> Result<&'static str, BoxError> {
    if READS.fetch_add(1, SeqCst) + 1 == FAILING_READ {
        println!("the disk fails at book {book}, page {page}");
        return Err("the disk failed".into());
    }
    println!("read book {book}, page {page}");
    Ok(BOOKS[book][page])
}

async fn count_book(cx: Context, book: usize) -> Result<usize, BoxError> {
    let (first_page, mut words) = cx.last_checkpoint()?.unwrap_or((0, 0));
    for page in first_page..BOOKS[book].len() {
        words += read(book, page)?.split(' ').count();
        cx.checkpoint(&(page + 1, words)).await?;
    }
    Ok(words)
}

/// This needs no checkpoint. When it runs again, each spawn finds the child that it made before: one that
/// finished gives its output, and one that failed goes on from its own checkpoint.
async fn count_library(cx: Context, books: usize) -> Result<usize, BoxError> {
    let mut words = 0;
    for book in 0..books {
        words += cx.spawn_worker("book", book).await?.output::<usize>().await?;
    }
    Ok(words)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let supervisor = Supervisor::builder(Memory::new())
        .worker("book", count_book)
        .worker("library", count_library)
        .start()
        .await?;

    let restarts = Restarts::up_to(3).backoff(Duration::from_millis(10), Duration::from_secs(1));
    let run =
        supervisor.spawn_worker("library", BOOKS.len()).on_failure(OnFailure::Restart(restarts)).await?;
    let words: usize = run.output().await?;
    println!("{words} words");

    assert_eq!(words, 12);
    assert_eq!(run.row().await?.progress.restarts, 1);
    assert_eq!(run.children().await?.len(), BOOKS.len(), "no book was spawned twice");
    assert_eq!(READS.load(SeqCst), BOOKS.concat().len() + 1, "only the read that failed was repeated");
    Ok(supervisor.shutdown().await?)
}
