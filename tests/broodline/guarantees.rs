//! `docs/guarantees.md` names tests. This keeps those names true.

use std::fs;
use std::path::Path;

fn sources(folder: &Path) -> String {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries
        .filter(|path| path.is_dir() || path.extension().is_some_and(|end| end == "rs" || end == "mjs"))
        .map(|path| if path.is_dir() { sources(&path) } else { fs::read_to_string(path).unwrap() })
        .collect()
}

#[test]
fn every_test_that_the_guarantees_name_exists() {
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    let code = sources(&project.join("tests")) + &sources(&project.join("actors/src"));
    let page = fs::read_to_string(project.join("docs/guarantees.md")).unwrap();
    let names: Vec<_> =
        page.split('`').skip(1).step_by(2).filter(|name| name.matches('_').count() >= 4).collect();
    let missing: Vec<_> = names.iter().filter(|name| !code.contains(&format!("fn {name}("))).collect();
    assert!(names.len() > 30 && missing.is_empty(), "{missing:#?}");
}
