//! The files that imported keys are written to, so that the config holds no secret.

use std::collections::BTreeMap;

use crate::import::names::agent_name;
use crate::import::report::Report;

pub(crate) struct KeyFiles {
    /// The directory of the files, as the config names it.
    directory: String,
    /// The secret in each file, by the file's name.
    pub(crate) files: BTreeMap<String, String>,
}

impl KeyFiles {
    pub(crate) fn new(directory: String) -> Self {
        Self { directory, files: BTreeMap::new() }
    }

    /// Adds a file, and returns its path as the config names it.
    pub(crate) fn add(&mut self, name: &str, secret: String) -> String {
        let name = unused_name(&agent_name(name), |name| self.files.contains_key(name));
        self.files.insert(name.clone(), secret);
        format!("{}/{name}", self.directory)
    }

    /// Adds a secret of a URL or a header, which the config can take only from the environment. Returns `${VARIABLE}`.
    pub(crate) fn add_as_variable(&mut self, name: &str, secret: String, report: &mut Report) -> String {
        let mut variable = agent_name(name).replace('-', "_").to_uppercase();
        if variable.starts_with(|c: char| c.is_ascii_digit()) {
            variable.insert(0, '_');
        }
        let file = self.add(name, secret);
        report.remark(format!("The config needs the variable {variable}. Set it to what is in {file}."));
        format!("${{{variable}}}")
    }
}

pub(crate) fn unused_name(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut names = [name.to_owned()].into_iter().chain((2_usize..).map(|number| format!("{name}-{number}")));
    names.find(|name| !is_taken(name)).unwrap_or_default()
}
