//! The coordinator's modules import each other in one direction, which the manual gives.

use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|it| sources(&it.unwrap().path()))
            .collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

#[test]
fn a_module_imports_only_those_that_the_manual_lists_before_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let manual = std::fs::read_to_string(root.join("../../docs/architecture.md")).unwrap();
    let table = manual
        .lines()
        .skip_while(|it| !it.starts_with("| Module |"));
    let first_cells = table
        .take_while(|it| it.starts_with('|'))
        .filter_map(|it| it.split('|').nth(1));
    let listed: Vec<_> = first_cells
        .flat_map(|it| it.split('`').skip(1).step_by(2))
        .collect();

    let declared = std::fs::read_to_string(root.join("src/lib.rs")).unwrap();
    for module in declared
        .lines()
        .filter_map(|it| it.strip_prefix("mod ")?.strip_suffix(';'))
    {
        let place = listed.iter().position(|it| *it == module);
        let below = &listed[..=place.unwrap_or_else(|| panic!("the manual lacks {module}"))];
        for file in sources(&root.join("src").join(module)) {
            for path in std::fs::read_to_string(&file)
                .unwrap()
                .split("crate::")
                .skip(1)
            {
                let imported = path
                    .split(|it: char| !it.is_alphanumeric() && it != '_')
                    .next();
                assert!(
                    below.contains(&imported.unwrap()),
                    "{file:?} imports {imported:?}"
                );
            }
        }
    }
}
