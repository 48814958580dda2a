//! Checks a skill's requirements against this host.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;

use super::survey::Standing;

#[derive(Default)]
pub(super) struct Requirements {
    pub(super) systems: Vec<String>,
    pub(super) programs: Vec<String>,
    pub(super) any_program: Vec<String>,
    pub(super) variables: Vec<String>,
    pub(super) config_paths: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Host {
    pub(super) program_path: Option<OsString>,
    pub(super) variables: BTreeSet<String>,
    pub(super) config_paths: BTreeSet<String>,
}

impl Host {
    /// Returns the first kind of requirement that is not met.
    pub(super) fn first_unmet(&self, requirements: &Requirements) -> Option<Standing> {
        let all = |names: &[String], has: &dyn Fn(&str) -> bool| {
            let missing: Vec<_> = names.iter().filter(|name| !has(name)).cloned().collect();
            (!missing.is_empty()).then_some(missing)
        };
        let any = |names: &[String], has: &dyn Fn(&str) -> bool| {
            (!names.is_empty() && !names.iter().any(|name| has(name))).then(|| names.to_vec())
        };
        let has_program = |name: &str| self.has_program(name);
        any(&requirements.systems, &is_this_system)
            .map(Standing::WrongOs)
            .or_else(|| all(&requirements.programs, &has_program).map(Standing::MissingPrograms))
            .or_else(|| any(&requirements.any_program, &has_program).map(Standing::MissingAnyProgram))
            .or_else(|| {
                all(&requirements.variables, &|it| self.variables.contains(it))
                    .map(Standing::MissingVariables)
            })
            .or_else(|| {
                all(&requirements.config_paths, &|it| self.has_config(it)).map(Standing::MissingConfig)
            })
    }

    fn has_program(&self, name: &str) -> bool {
        let path = self.program_path.clone().or_else(|| env::var_os("PATH")).unwrap_or_default();
        let mut files = env::split_paths(&path).filter_map(|dir| dir.join(name).metadata().ok());
        !name.contains('/') && files.any(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    }

    fn has_config(&self, path: &str) -> bool {
        let mut rests = self.config_paths.iter().filter_map(|present| present.strip_prefix(path));
        rests.any(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}

/// Skills name systems as Node.js does, or as people do.
fn is_this_system(name: &str) -> bool {
    name.eq_ignore_ascii_case(env::consts::OS)
        || cfg!(target_os = "macos") && name.eq_ignore_ascii_case("darwin")
}
