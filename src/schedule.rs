//! Cron jobs, which start tasks at set times, and the heartbeat.
//!
//! Jobs live in the supervisor's store, so any process may change them, and any that has a [`Runner`] runs them.
//! A task is stored in one transaction with the job's new state, so each due time starts at most one run.
//!
//! ```
//! use broodline::schedule::{Job, Report, Schedule, When};
//! use broodline::{Agent, Reply, Supervisor, store::Memory, testing::ScriptedModel};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), broodline::Error> {
//! let model = ScriptedModel::new(|_| async { Ok(Reply::text("All builds pass.")) });
//! let supervisor = Supervisor::builder(Memory::new()).agent("main", Agent::new(model)).start().await?;
//! let schedule = Schedule::new(&supervisor);
//! let hourly = When::cron("0 * * * *", "Europe/Berlin".parse()?)?;
//! schedule.add(Job::new("main", "Check the builds.", hourly)).await?;
//!
//! let (sender, mut reports) = tokio::sync::mpsc::unbounded_channel();
//! tokio::spawn(schedule.runner().run(move |report| drop(sender.send(report))));
//! while let Some(report) = reports.recv().await {
//!     if let Report::Ended { run, .. } = report {
//!         assert_eq!(run.text, "All builds pass.");
//!         supervisor.shutdown().await?;
//!     }
//! }
//! # Ok(())
//! # }
//! ```

mod await_run;
mod entry;
mod heartbeat;
mod job;
mod parse_time;
mod privileges;
mod run;
mod runner;
mod storage;
mod tool;
mod trigger;
mod when;
mod zone;

pub use self::entry::Entry;
pub use self::heartbeat::{ActiveHours, Heartbeat};
pub use self::job::{Job, Target};
pub use self::run::{Run, RunStatus};
pub use self::runner::{Report, Runner};
pub use self::storage::Schedule;
pub use self::tool::Cron;
pub use self::when::When;
pub use self::zone::Zone;
