//! Selects the skills of a source, and installs all of them or none.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use tempfile::TempDir;

use super::copy::Copier;
use super::size_limit::SizeLimit;
use super::{InstallError, InstallOptions, Installed, InstalledSkill};
use crate::context::safe_read::Warning;
use crate::context::skills::manifest::Manifest;
use crate::context::skills::scan::{Scanner, is_skill_file};
use crate::context::skills::{MAX_FILE_BYTES, SkillLimit};

/// Where skills are looked for in a source. A scan skips hidden directories, so those that hold skills are listed.
const ROOTS: [&str; 3] = ["", ".agents/skills", ".claude/skills"];
const MAX_DIR_NAME_BYTES: usize = 200;

/// A hidden staging directory among the installed skills, which is deleted on drop.
pub(super) struct Stage {
    into: PathBuf,
    dir: TempDir,
}

struct Found {
    name: String,
    location: PathBuf,
}

impl Stage {
    pub(super) fn new(into: &Path) -> Result<Self, InstallError> {
        let make = || {
            fs::create_dir_all(into)?;
            let into = into.canonicalize()?;
            Ok(Self { dir: TempDir::with_prefix_in(".installing-", &into)?, into })
        };
        make().map_err(InstallError::at(into))
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(super) fn install(mut self, top: &Path, options: &InstallOptions) -> Result<Installed, InstallError> {
        let top = top.canonicalize().map_err(InstallError::at(top))?;
        let mut warnings = Vec::new();
        let chosen = choose(&top, options, &mut warnings)?;
        let present = find(&self.into, &[""], options, &mut Vec::new());
        let mut skills = Vec::new();
        for (dir, Found { name, .. }) in &chosen {
            // An earlier copy may lie in a directory of another name, where one of the two would shadow the other.
            let earlier = present.iter().find(|it| it.name == *name).and_then(|it| it.location.parent());
            let dir =
                earlier.filter(|it| *it != self.into).map_or_else(|| self.into.join(dir), Path::to_owned);
            let replaced = would_replace(&dir, options)?;
            skills.push(InstalledSkill { name: name.clone(), folder: dir, replaced });
        }
        if let Some(twice) =
            skills.iter().find(|a| skills.iter().any(|b| a.name != b.name && a.folder == b.folder))
        {
            let cause = "two skills would take this directory; move it";
            return Err(InstallError::Disk(Warning::new(&twice.folder, cause)));
        }
        let size_limit = SizeLimit::new(options);
        let mut copier = Copier { top: &top, destination: &self.into, size_limit, warnings: &mut warnings };
        for (Found { location, .. }, skill) in chosen.values().zip(&skills) {
            let from = location.parent().unwrap_or(&top);
            copier.copy_dir(from, &self.staged(skill), &[from])?;
        }
        self.commit(&skills)?;
        let warnings = warnings.iter().map(|warning| within(&top, warning)).collect();
        Ok(Installed { skills, version: None, warnings })
    }

    fn staged(&self, skill: &InstalledSkill) -> PathBuf {
        self.path("ready").join(dir_name(&skill.name))
    }

    fn commit(&mut self, skills: &[InstalledSkill]) -> Result<(), InstallError> {
        for (done, skill) in skills.iter().enumerate() {
            let Err(error) = move_into_place(&self.staged(skill), &skill.folder, skill.replaced) else {
                continue;
            };
            for skill in &skills[..done] {
                if move_into_place(&skill.folder, &self.staged(skill), skill.replaced).is_err() {
                    self.dir.disable_cleanup(true);
                    let cause = format!("{error}; the skills that were replaced are kept in this directory");
                    return Err(InstallError::Disk(Warning::new(self.path("ready"), cause)));
                }
            }
            return Err(InstallError::at(&skill.folder)(error));
        }
        Ok(())
    }
}

/// Renames or exchanges atomically, so that a scan or a crash finds either the old skill or the new one.
fn move_into_place(from: &Path, to: &Path, is_exchange: bool) -> io::Result<()> {
    if is_exchange {
        Ok(renameat_with(CWD, from, CWD, to, RenameFlags::EXCHANGE)?)
    } else {
        fs::rename(from, to)
    }
}

/// Even force replaces only a skill, and not a directory that groups others.
fn would_replace(dir: &Path, options: &InstallOptions) -> Result<bool, InstallError> {
    if dir.symlink_metadata().is_err() {
        return Ok(false);
    }
    if !fs::read_dir(dir).into_iter().flatten().flatten().any(|entry| is_skill_file(&entry.file_name())) {
        return Err(InstallError::Disk(Warning::new(dir, "this is in the way, and is not a skill; move it")));
    }
    if options.force { Ok(true) } else { Err(InstallError::Exists(dir.into())) }
}

/// Returns the valid skills that were asked for, by the name of the directory that each will get.
fn choose(
    top: &Path,
    options: &InstallOptions,
    warnings: &mut Vec<Warning>,
) -> Result<BTreeMap<String, Found>, InstallError> {
    let mut chosen = BTreeMap::new();
    let mut others = Vec::new();
    for found in find(top, &ROOTS, options, warnings) {
        match chosen.entry(dir_name(&found.name)) {
            slot if options.only.as_ref().is_some_and(|only| dir_name(only) != *slot.key()) => {
                others.push(found.name);
            }
            Entry::Vacant(slot) => drop(slot.insert(found)),
            Entry::Occupied(_) => {
                warnings.push(Warning::new(found.location, "left out, as an earlier skill has its name"));
            }
        }
    }
    if !chosen.is_empty() {
        return Ok(chosen);
    }
    Err(InstallError::invalid(match (&options.only, warnings.first()) {
        (Some(only), _) if !others.is_empty() => {
            format!("the source has no {only}, only: {}", others.join(", "))
        }
        (_, Some(warning)) => format!("the source holds no valid skill: {}", within(top, warning)),
        (_, None) => "the source holds no SKILL.md".into(),
    }))
}

fn find(top: &Path, roots: &[&str], options: &InstallOptions, warnings: &mut Vec<Warning>) -> Vec<Found> {
    let guard = |dir: &Path| (!dir.starts_with(top)).then_some("this link leads out of the source");
    let mut scanner = Scanner::new(options.max_files.try_into().unwrap_or(usize::MAX), &guard);
    let mut found = Vec::new();
    for root in roots {
        let locations = scanner.below(&top.join(root), warnings);
        let is_one_skill = locations.first().is_some_and(|first| first.parent() == Some(top));
        for location in locations {
            let too_large = || format!("over {}", SkillLimit::FileBytes(MAX_FILE_BYTES)).into();
            match Manifest::load(&location, MAX_FILE_BYTES, warnings).and_then(|it| it.ok_or_else(too_large))
            {
                Ok(manifest) => found.push(Found { name: manifest.name, location }),
                Err(cause) => warnings.push(Warning::new(location, cause)),
            }
        }
        if is_one_skill {
            break;
        }
    }
    found
}

/// Turns any name into a single path component that is not hidden.
pub(super) fn dir_name(name: &str) -> String {
    let plain = name.replace(|c: char| !c.is_alphanumeric() && !"-_. ".contains(c), "-");
    let plain = plain[..plain.floor_char_boundary(MAX_DIR_NAME_BYTES)].trim_matches(['-', '.', ' ']);
    if plain.is_empty() || plain == "node_modules" { "skill".into() } else { plain.replace(' ', "-") }
}

/// Makes a warning's path relative, since the staging directory is deleted before anyone reads it.
fn within(top: &Path, warning: &Warning) -> Warning {
    Warning::new(warning.path.strip_prefix(top).unwrap_or(&warning.path), &warning.cause)
}
