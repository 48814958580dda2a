//! What an agent is told beyond its task: its workspace's bootstrap files, its environment, its skills and its
//! memory notes.

mod access;
mod bootstrap;
mod environment;
#[cfg(feature = "memory")]
pub mod memory;
mod prompt;
mod safe_read;
mod skills;

pub use self::bootstrap::{Bootstrap, BootstrapFile, BootstrapFiles};
pub use self::environment::EnvironmentPrompt;
pub use self::prompt::WorkspacePrompt;
pub use self::safe_read::Warning;
#[cfg(feature = "workflow")]
pub(crate) use self::skills::frontmatter::Frontmatter;
#[cfg(feature = "install")]
pub use self::skills::install::{InstallError, InstallOptions, Installed, InstalledSkill, install};
pub use self::skills::{CountingSkills, Skill, SkillLimit, SkillSource, Skills, Standing, Survey};
