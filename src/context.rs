//! What an agent knows: its workspace's bootstrap files, its environment, its skills and its notes.

mod access;
mod bootstrap;
mod environment;
#[cfg(feature = "memory")]
pub mod memory;
mod prompt;
mod reading;
mod skills;

pub use self::bootstrap::{Bootstrap, BootstrapFile, BootstrapFiles};
pub use self::environment::EnvironmentPrompt;
pub use self::prompt::WorkspacePrompt;
pub use self::reading::Warning;
#[cfg(feature = "install")]
pub use self::skills::install::{InstallError, InstallOptions, Installed, InstalledSkill, install};
pub use self::skills::{CountingSkills, Skill, SkillLimit, SkillSource, Skills, Standing, Survey};
