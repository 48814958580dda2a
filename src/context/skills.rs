//! Skills: folders of instructions, of which a prompt holds only the menu.

mod bundled;
mod eligibility;
mod frontmatter;
#[cfg(feature = "install")]
pub(super) mod install;
mod manifest;
mod menu;
mod reads;
mod search;
mod survey;

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use self::eligibility::Machine;
use self::manifest::Manifest;
pub use self::reads::CountingSkills;
use self::search::Search;
pub use self::survey::{Skill, SkillLimit, SkillSource, Standing, Survey};
use super::access::Access;
use super::reading::Warning;

const MAX_CANDIDATES: usize = 300;
const MAX_FILE_BYTES: usize = 256_000;

/// Where skills are looked for, and which of them reach the menu.
///
/// By default it knows of no folder but the workspace, and of no variable or config path.
#[derive(Clone, Debug)]
pub struct Skills {
    extra_folders: Vec<PathBuf>,
    state_folder: Option<PathBuf>,
    home_folder: Option<PathBuf>,
    disabled: BTreeSet<String>,
    allowed_bundled: BTreeSet<String>,
    machine: Machine,
    max_candidates: usize,
    max_per_source: usize,
    max_in_menu: usize,
    max_menu_chars: usize,
    max_file_bytes: usize,
}

/// A skill before it is judged. One whose file is over the limit has no manifest.
struct Candidate {
    source: SkillSource,
    location: PathBuf,
    manifest: Option<Manifest>,
}

impl Default for Skills {
    fn default() -> Self {
        Self {
            extra_folders: Vec::new(),
            state_folder: None,
            home_folder: None,
            disabled: BTreeSet::new(),
            allowed_bundled: BTreeSet::new(),
            machine: Machine::default(),
            max_candidates: MAX_CANDIDATES,
            max_per_source: 200,
            max_in_menu: 150,
            max_menu_chars: 18_000,
            max_file_bytes: MAX_FILE_BYTES,
        }
    }
}

impl Skills {
    /// Adds folders of skills to the lowest source. A later folder outranks an earlier one.
    pub fn extra_folders(mut self, folders: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.extra_folders.extend(folders.into_iter().map(Into::into));
        self
    }

    /// Its `skills` is a source, and bundled skills are written to its `bundled-skills` once they are allowed.
    pub fn state_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.state_folder = Some(folder.into());
        self
    }

    /// Its `.agents/skills` is a source.
    pub fn home_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.home_folder = Some(folder.into());
        self
    }

    /// Keeps skills out of the menu, by name or by `skillKey`, in any letter case.
    pub fn disable(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.disabled.extend(names.into_iter().map(|name| name.into().trim().to_lowercase()));
        self
    }

    /// Lets these bundled skills into the menu. None is there otherwise.
    pub fn allow_bundled(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.allowed_bundled.extend(names.into_iter().map(Into::into));
        self
    }

    /// The environment variables that count as set, for `requires.env`: those that an agent's commands will see.
    pub fn variables(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.machine.variables.extend(names.into_iter().map(Into::into));
        self
    }

    /// The dotted paths that count as set, for `requires.config`. `a.b` also makes `a` count.
    pub fn config_paths(mut self, paths: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.machine.config_paths.extend(paths.into_iter().map(Into::into));
        self
    }

    /// Where required programs are looked for, in the form of `PATH`. Unless set, it is this process's `PATH`.
    #[doc(hidden)]
    pub fn program_path(mut self, path: impl Into<OsString>) -> Self {
        self.machine.program_path = Some(path.into());
        self
    }

    /// The most folders looked at below one root, grouping folders included: 300 unless set.
    pub fn max_candidates(mut self, most: usize) -> Self {
        self.max_candidates = most;
        self
    }

    /// The most skills from one source: 200 unless set.
    pub fn max_per_source(mut self, most: usize) -> Self {
        self.max_per_source = most;
        self
    }

    /// The most skills in the menu: 150 unless set.
    pub fn max_in_menu(mut self, most: usize) -> Self {
        self.max_in_menu = most;
        self
    }

    /// The most characters of the menu, with its instruction: 18,000 unless set.
    pub fn max_menu_chars(mut self, most: usize) -> Self {
        self.max_menu_chars = most;
        self
    }

    /// The largest `SKILL.md` that is read: 256,000 bytes unless set.
    pub fn max_file_bytes(mut self, most: usize) -> Self {
        self.max_file_bytes = most;
        self
    }

    /// Finds and judges the skills as they are now. It blocks on the disk, and keeps nothing between calls.
    /// [`WorkspacePrompt`](super::WorkspacePrompt) also leaves out the skills that are hidden from agents.
    pub fn survey(&self, workspace: &Path) -> Survey {
        self.survey_visible(workspace, None)
    }

    /// The skill directories that the user configured, as opposed to those found by convention.
    pub(super) fn configured_dirs(&self) -> impl Iterator<Item = PathBuf> {
        let in_state =
            self.state_folder.iter().flat_map(|state| [state.join("skills"), state.join("bundled-skills")]);
        in_state.chain(self.extra_folders.iter().cloned())
    }

    pub(super) fn survey_visible(&self, workspace: &Path, access: Option<&Access<'_>>) -> Survey {
        let mut warnings = Vec::new();
        let candidates = self.gather(workspace, access, &mut warnings);
        let mut skills = self.judge(candidates, &mut warnings);
        skills.sort_by(|a, b| (b.source, &a.name).cmp(&(a.source, &b.name)));
        let menu = menu::compose(&mut skills, self.max_in_menu, self.max_menu_chars, &mut warnings);
        Survey::new(skills, warnings, menu)
    }

    /// What to open to agents: few folders, since each session stores the list. `workspace` is a real path.
    pub(super) fn openings(&self, workspace: &Path, survey: &Survey) -> BTreeSet<PathBuf> {
        if survey.readable.is_empty() {
            return BTreeSet::new();
        }
        // A root in the workspace that is a link may lead wherever an agent liked.
        let real = |root: PathBuf| {
            root.canonicalize().ok().filter(|real| *real == root || !root.starts_with(workspace))
        };
        let usual = self.roots(workspace).into_iter().filter(|(source, _)| *source != SkillSource::Extra);
        let roots: Vec<_> =
            usual.filter_map(|(_, root)| real(root)).filter(|root| root.ends_with("skills")).collect();
        let opening =
            |folder: &PathBuf| roots.iter().find(|root| folder.starts_with(root)).unwrap_or(folder).clone();
        survey.readable.iter().map(opening).collect()
    }

    /// From the highest rank to the lowest.
    fn gather(
        &self,
        workspace: &Path,
        access: Option<&Access<'_>>,
        warnings: &mut Vec<Warning>,
    ) -> Vec<Candidate> {
        let private = LazyCell::new(|| {
            let folders = [self.home_folder.clone().or_else(std::env::home_dir), self.state_folder.clone()];
            folders.into_iter().flatten().filter_map(|it| it.canonicalize().ok()).collect::<Vec<_>>()
        });
        // An agent may have made any link, and a skill's folder is opened to it.
        let guard = |folder: &Path| {
            let is_private = folder.parent().is_none() || private.iter().any(|it| it.starts_with(folder));
            is_private.then_some("the home folder, the state folder and those above them cannot be skills")
        };
        let mut search = Search::new(self.max_candidates, &guard);
        let mut candidates = Vec::new();
        for (source, root) in self.roots(workspace) {
            if source == SkillSource::Bundled {
                candidates.extend(bundled::provide(&root, &self.allowed_bundled, warnings));
                continue;
            }
            if source == SkillSource::Extra && !root.is_dir() {
                warnings.push(Warning::new(&root, "there is no such folder of skills"));
            }
            for location in search.below(&root, warnings) {
                if let Some(Err(error)) = access.map(|access| access.check(&location)) {
                    warnings.push(Warning::new(location, error));
                    continue;
                }
                match Manifest::load(&location, self.max_file_bytes, warnings) {
                    Ok(manifest) => candidates.push(Candidate { source, location, manifest }),
                    Err(cause) => warnings.push(Warning::new(location, cause)),
                }
            }
        }
        candidates
    }

    fn roots(&self, workspace: &Path) -> Vec<(SkillSource, PathBuf)> {
        let (home, state) = (self.home_folder.as_deref(), self.state_folder.as_deref());
        let usual = [
            (SkillSource::Workspace, Some(workspace), "skills"),
            (SkillSource::Project, Some(workspace), ".agents/skills"),
            (SkillSource::Personal, home, ".agents/skills"),
            (SkillSource::State, state, "skills"),
            (SkillSource::Bundled, state, "bundled-skills"),
        ];
        let extra = self.extra_folders.iter().rev().map(|folder| (SkillSource::Extra, folder.clone()));
        usual
            .into_iter()
            .filter_map(|(source, folder, name)| Some((source, folder?.join(name))))
            .chain(extra)
            .collect()
    }

    /// Names are merged before the filters apply, so a skill that is filtered out still shadows.
    fn judge(&self, candidates: Vec<Candidate>, warnings: &mut Vec<Warning>) -> Vec<Skill> {
        let (mut counts, mut holders) = (BTreeMap::new(), BTreeMap::new());
        let judge = |Candidate { source, location, manifest }| {
            let Some(manifest) = manifest else {
                let standing = Standing::OverLimit(SkillLimit::FileBytes(self.max_file_bytes));
                warnings.push(Warning::new(&location, &standing));
                return Skill::new(Manifest::unread(&location), location, source, standing);
            };
            let count = counts.entry(source).or_insert(0);
            *count += 1;
            let standing = if *count > self.max_per_source {
                Standing::OverLimit(SkillLimit::PerSource(self.max_per_source))
            } else if let Some(holder) = holders.get(&manifest.name) {
                Standing::Shadowed(PathBuf::clone(holder))
            } else {
                holders.insert(manifest.name.clone(), location.clone());
                self.filter(&manifest, source)
            };
            if *count - 1 == self.max_per_source {
                warnings
                    .push(Warning::new(&location, format!("from this skill on, its source is {standing}")));
            }
            Skill::new(manifest, location, source, standing)
        };
        candidates.into_iter().map(judge).collect()
    }

    fn filter(&self, manifest: &Manifest, source: SkillSource) -> Standing {
        if manifest
            .key
            .iter()
            .chain([&manifest.name])
            .any(|name| self.disabled.contains(&name.to_lowercase()))
        {
            Standing::Disabled
        } else if source == SkillSource::Bundled && !self.allowed_bundled.contains(&manifest.name) {
            Standing::NotAllowed
        } else if let Some(lack) = self.machine.lack(&manifest.needs) {
            lack
        } else if manifest.is_for_users_only {
            Standing::ModelInvocationDisabled
        } else {
            Standing::InMenu
        }
    }
}
