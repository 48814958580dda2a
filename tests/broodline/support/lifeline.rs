//! Detects, without polling, when a command has started and when all its processes have exited. They hold a named
//! pipe open.

use std::path::Path;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::eventually;

/// A script that opens the pipe, writes to it, and sleeps for ten minutes with a child. Both ignore SIGTERM.
pub(crate) const STUBBORN: &str =
    "trap '' TERM; exec 3>lifeline; echo ran >>ledger; sleep 600 & echo >&3; sleep 600";

pub(crate) struct Lifeline {
    receiver: pipe::Receiver,
    /// Keeps the pipe from reading as ended before the command has opened it.
    sender: Option<pipe::Sender>,
}

impl Lifeline {
    pub(crate) fn new(folder: &Path) -> Self {
        let path = folder.join("lifeline");
        assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
        let receiver = pipe::OpenOptions::new().open_receiver(&path).unwrap();
        Self { receiver, sender: Some(pipe::OpenOptions::new().open_sender(&path).unwrap()) }
    }

    pub(crate) async fn started(&mut self) {
        eventually("the command to start", self.receiver.read_u8()).await.unwrap();
        self.sender = None;
    }

    pub(crate) async fn all_gone(mut self) {
        eventually("the command's processes to die", self.receiver.read_to_end(&mut Vec::new()))
            .await
            .unwrap();
    }
}
