//! A pseudo-terminal for the binary's stdin and stderr.

use std::fs::File;
use std::io::{Read, Write};

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use tokio::process::Command;
use tokio::sync::watch;

use super::eventually;

pub(crate) struct Terminal {
    keyboard: File,
    screen: watch::Receiver<Vec<u8>>,
}

impl Terminal {
    pub(crate) fn attach(command: &mut Command) -> Self {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let flags = rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NOCTTY | rustix::fs::OFlags::CLOEXEC;
        let slave = rustix::fs::open(ptsname(&master, Vec::new()).unwrap(), flags, rustix::fs::Mode::empty())
            .unwrap();
        let mut stty = std::process::Command::new("stty");
        assert!(
            stty.args(["rows", "40", "cols", "160"])
                .stdin(slave.try_clone().unwrap())
                .status()
                .unwrap()
                .success()
        );
        command.env("TERM", "xterm").stdin(slave.try_clone().unwrap()).stderr(slave);

        let (keyboard, (shown, screen)) = (File::from(master), watch::channel(Vec::new()));
        let mut output = keyboard.try_clone().unwrap();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                shown.send_modify(|shown| shown.extend(&buffer[..count]));
            }
        });
        Self { keyboard, screen }
    }

    /// Waits until all these texts have been printed, and returns all the output so far.
    pub(crate) async fn shows(&mut self, parts: &[&str]) -> String {
        let has_all =
            |shown: &Vec<u8>| parts.iter().all(|part| String::from_utf8_lossy(shown).contains(part));
        String::from_utf8_lossy(
            &eventually(&format!("{parts:?}"), self.screen.wait_for(has_all)).await.unwrap(),
        )
        .into()
    }

    pub(crate) fn types(&mut self, line: &str) {
        writeln!(self.keyboard, "{line}").unwrap();
    }
}
