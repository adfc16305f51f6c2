//! A module of the engine uses only those of the groups above it.

use std::{fs, path::Path};

const GROUPS: [&[&str]; 7] =
    [&["base"], &["limit", "stats"], &["chain"], &["adaptive", "cluster", "host"], &["slots"], &["engine"], &["api"]];

/// The code of each file below `folder`, with its path. Comments are left out, since their links may point anywhere.
fn sources(folder: &Path) -> Vec<(String, String)> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: &Path| {
        let text = fs::read_to_string(path).unwrap();
        (path.display().to_string(), text.lines().filter(|line| !line.trim_start().starts_with("//")).collect())
    };
    paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![read(&path)] }).collect()
}

/// The first word of each path in what follows a `crate::`.
fn first_words(tree: &str) -> Vec<&str> {
    fn word(text: &str) -> &str {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    }
    if !tree.starts_with('{') {
        return vec![word(tree)];
    }
    let (mut depth, mut words) = (0, Vec::new());
    for (index, character) in tree.char_indices() {
        depth += i32::from(character == '{') - i32::from(character == '}');
        match (depth, character) {
            (0, _) => break,
            (1, '{' | ',') => words.push(word(&tree[index + 1..])),
            _ => {}
        }
    }
    words.retain(|word| !word.is_empty());
    words
}

#[test]
fn no_module_imports_one_beside_or_below_it() {
    let mut imports = 0;
    for (level, module) in
        GROUPS.iter().enumerate().flat_map(|(level, group)| group.iter().map(move |one| (level, *one)))
    {
        let allowed = [&GROUPS[..level].concat()[..], &["rules", module]].concat();
        for (path, code) in sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module)) {
            for used in code.split("crate::").skip(1).flat_map(first_words) {
                assert!(allowed.contains(&used), "{path} uses `crate::{used}`");
                imports += 1;
            }
        }
    }
    assert!(imports > 100, "only {imports} imports were found");
}
