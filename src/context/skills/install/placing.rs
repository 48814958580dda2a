//! Choosing the skills of a folder, and putting them in place: all of them, or none.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use tempfile::TempDir;

use super::allowance::Allowance;
use super::copy::Copier;
use super::{InstallError, InstallOptions, Installed, InstalledSkill};
use crate::context::reading::Warning;
use crate::context::skills::manifest::Manifest;
use crate::context::skills::search::{Search, is_skill_file};
use crate::context::skills::{MAX_FILE_BYTES, SkillLimit};

/// Below the top of a source. A search passes over hidden folders, so those that hold skills are named.
const ROOTS: [&str; 3] = ["", ".agents/skills", ".claude/skills"];
const MAX_FOLDER_NAME_BYTES: usize = 200;

/// A hidden folder among the installed skills, which goes when this is dropped.
pub(super) struct Stage {
    into: PathBuf,
    folder: TempDir,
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
            Ok(Self { folder: TempDir::with_prefix_in(".installing-", &into)?, into })
        };
        make().map_err(InstallError::at(into))
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(super) fn install(mut self, top: &Path, options: &InstallOptions) -> Result<Installed, InstallError> {
        let (top, mut warnings) = (top.canonicalize().map_err(InstallError::at(top))?, Vec::new());
        let chosen = choose(&top, options, &mut warnings)?;
        let (present, mut skills) = (find(&self.into, &[""], options, &mut Vec::new()), Vec::new());
        for (folder, Found { name, .. }) in &chosen {
            // An earlier copy may lie in a folder of another name, where one of the two would shadow the other.
            let earlier = present.iter().find(|it| it.name == *name).and_then(|it| it.location.parent());
            let folder =
                earlier.filter(|it| *it != self.into).map_or_else(|| self.into.join(folder), Path::to_owned);
            skills.push(InstalledSkill {
                name: name.clone(),
                replaced: would_replace(&folder, options)?,
                folder,
            });
        }
        if let Some(twice) =
            skills.iter().find(|a| skills.iter().any(|b| a.name != b.name && a.folder == b.folder))
        {
            return Err(InstallError::Disk(Warning::new(
                &twice.folder,
                "two skills would take this folder; move it",
            )));
        }
        let allowance = Allowance::new(options);
        let mut copier = Copier { top: &top, destination: &self.into, allowance, warnings: &mut warnings };
        for (Found { location, .. }, skill) in chosen.values().zip(&skills) {
            copier.copy(location.parent().unwrap_or(&top), &self.draft(skill))?;
        }
        self.commit(&skills)?;
        Ok(Installed {
            skills,
            version: None,
            warnings: warnings.iter().map(|it| within(&top, it)).collect(),
        })
    }

    fn draft(&self, skill: &InstalledSkill) -> PathBuf {
        self.path("ready").join(folder_name(&skill.name))
    }

    fn commit(&mut self, skills: &[InstalledSkill]) -> Result<(), InstallError> {
        for (done, skill) in skills.iter().enumerate() {
            let Err(error) = shift(&self.draft(skill), &skill.folder, skill.replaced) else { continue };
            for skill in &skills[..done] {
                if shift(&skill.folder, &self.draft(skill), skill.replaced).is_err() {
                    self.folder.disable_cleanup(true);
                    let cause = format!("{error}; the skills that were replaced are kept in this folder");
                    return Err(InstallError::Disk(Warning::new(self.path("ready"), cause)));
                }
            }
            return Err(InstallError::at(&skill.folder)(error));
        }
        Ok(())
    }
}

/// One step either way, so a survey or a crash finds the old skill or the new.
fn shift(from: &Path, to: &Path, is_exchange: bool) -> io::Result<()> {
    if is_exchange {
        Ok(renameat_with(CWD, from, CWD, to, RenameFlags::EXCHANGE)?)
    } else {
        fs::rename(from, to)
    }
}

/// Even force replaces only a skill, and not a folder that groups others.
fn would_replace(folder: &Path, options: &InstallOptions) -> Result<bool, InstallError> {
    if folder.symlink_metadata().is_err() {
        return Ok(false);
    }
    if !fs::read_dir(folder).into_iter().flatten().flatten().any(|entry| is_skill_file(&entry.file_name())) {
        return Err(InstallError::Disk(Warning::new(
            folder,
            "this is in the way, and is not a skill; move it",
        )));
    }
    if options.force { Ok(true) } else { Err(InstallError::Exists(folder.into())) }
}

/// The valid skills that are asked for, by the name of the folder that each will have.
fn choose(
    top: &Path,
    options: &InstallOptions,
    warnings: &mut Vec<Warning>,
) -> Result<BTreeMap<String, Found>, InstallError> {
    let (mut chosen, mut others) = (BTreeMap::new(), Vec::new());
    for found in find(top, &ROOTS, options, warnings) {
        match chosen.entry(folder_name(&found.name)) {
            slot if options.only.as_ref().is_some_and(|only| folder_name(only) != *slot.key()) => {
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
    let guard = |folder: &Path| (!folder.starts_with(top)).then_some("this link leads out of the source");
    let mut search = Search::new(options.max_files.try_into().unwrap_or(usize::MAX), &guard);
    let mut found = Vec::new();
    for root in roots {
        let locations = search.below(&top.join(root), warnings);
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

/// One visible step of a path, whatever the name.
pub(super) fn folder_name(name: &str) -> String {
    let plain = name.replace(|c: char| !c.is_alphanumeric() && !"-_. ".contains(c), "-");
    let plain = plain[..plain.floor_char_boundary(MAX_FOLDER_NAME_BYTES)].trim_matches(['-', '.', ' ']);
    if plain.is_empty() || plain == "node_modules" { "skill".into() } else { plain.replace(' ', "-") }
}

/// The stage will be gone when the warning is read.
fn within(top: &Path, warning: &Warning) -> Warning {
    Warning::new(warning.path.strip_prefix(top).unwrap_or(&warning.path), &warning.cause)
}
