//! The order of the layers, as `ARCHITECTURE.md` draws it, and that no modules form a cycle.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use syn::{Item, UseTree};

/// Lowest first. Each may use only those before it.
const LAYERS: [&str; 17] = [
    "text",
    "model",
    "policy",
    "decide",
    "cgroup",
    "sense",
    "serve",
    "cluster",
    "act",
    "plan",
    "replay",
    "assess",
    "sim",
    "run",
    "controller",
    "cli",
    "compat",
];
/// What `decide` may take from outside the crate.
const PURE: [&str; 13] = [
    "std::cmp",
    "std::collections",
    "std::f64",
    "std::fmt",
    "std::iter",
    "std::mem",
    "std::ops",
    "std::sync::Arc",
    "std::time::Duration",
    "jiff::SignedDuration",
    "jiff::Timestamp",
    "plimsoll_common",
    "serde",
];

/// The names of a module and its parents, outermost first.
type Module = Vec<String>;

/// Every module but tests, with its text up to its tests.
fn modules() -> BTreeMap<Module, String> {
    fn visit(path: &Path, module: Module, all: &mut BTreeMap<Module, String>) {
        if path.is_file() {
            let text = fs::read_to_string(path).unwrap();
            all.insert(
                module,
                text.split("#[cfg(test)]\nmod tests {")
                    .next()
                    .unwrap()
                    .into(),
            );
            return;
        }
        for path in fs::read_dir(path)
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            match path.file_stem().unwrap().to_str().unwrap() {
                "tests" | "testing" | "main" | "lib" => {}
                "mod" => visit(&path, module.clone(), all),
                name => visit(&path, [&module[..], &[name.into()]].concat(), all),
            }
        }
    }
    let mut all = BTreeMap::new();
    visit(
        &PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("src"),
        Vec::new(),
        &mut all,
    );
    all
}

/// Each name that a module imports, with its path.
fn imports(text: &str) -> Vec<(String, Vec<String>)> {
    fn flatten(tree: &UseTree, path: &[String], all: &mut Vec<(String, Vec<String>)>) {
        let with = |name: &syn::Ident| [path, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(it) => flatten(&it.tree, &with(&it.ident), all),
            UseTree::Name(it) => all.push((it.ident.to_string(), with(&it.ident))),
            UseTree::Rename(it) => all.push((it.rename.to_string(), with(&it.ident))),
            UseTree::Glob(_) => all.push(("*".into(), path.to_vec())),
            UseTree::Group(it) => it.items.iter().for_each(|tree| flatten(tree, path, all)),
        }
    }
    let mut all = Vec::new();
    for item in syn::parse_file(text).unwrap().items {
        if let Item::Use(it) = item {
            flatten(&it.tree, &[], &mut all);
        }
    }
    all
}

/// The module that a path leads to, through any re-exports. Absent if it leaves the crate.
fn resolve(all: &BTreeMap<Module, String>, from: &[String], path: &[String]) -> Option<Module> {
    let mut module = from.to_vec();
    for (index, name) in path.iter().enumerate() {
        let child = [&module[..], std::slice::from_ref(name)].concat();
        match name.as_str() {
            "crate" => module.clear(),
            "super" => drop(module.pop()),
            "self" => {}
            _ if all.contains_key(&child) => module = child,
            _ if index == 0 => return None,
            _ => {
                let again = imports(all.get(&module)?)
                    .into_iter()
                    .find(|it| it.0 == *name);
                return again.map_or(Some(module.clone()), |(_, path)| {
                    resolve(all, &module, &path)
                });
            }
        }
    }
    Some(module)
}

/// What each module uses, by its imports and by the paths in its code.
fn uses() -> Vec<(Module, Module)> {
    let (all, mut uses) = (modules(), Vec::new());
    for (module, text) in &all {
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
        let inline = words.filter(|word| {
            ["crate::", "super::"].iter().any(|it| word.starts_with(it)) && !word.ends_with(':')
        });
        let inline = inline.map(|word| word.split("::").map(String::from).collect());
        let paths = imports(text).into_iter().map(|it| it.1).chain(inline);
        uses.extend(paths.filter_map(|path| Some((module.clone(), resolve(&all, module, &path)?))));
    }
    uses
}

#[test]
fn each_layer_uses_only_those_below_it() {
    let rank = |module: &Module| {
        LAYERS
            .iter()
            .position(|layer| *layer == module[0])
            .unwrap_or_else(|| panic!("{module:?} is in no layer"))
    };
    for (user, used) in uses() {
        assert!(
            rank(&used) <= rank(&user),
            "{} uses {}",
            user.join("::"),
            used.join("::")
        );
    }
}

#[test]
fn the_modules_of_one_folder_form_no_cycle() {
    let between_siblings = uses().into_iter().filter_map(|(user, used)| {
        let depth = user.iter().zip(&used).position(|(a, b)| a != b)?;
        Some((user[..=depth].join("::"), used[..=depth].join("::")))
    });
    let mut edges: BTreeSet<_> = between_siblings.collect();
    loop {
        let (users, used): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        let before = edges.len();
        edges.retain(|(from, to)| used.contains(from) && users.contains(to));
        if edges.len() == before {
            return assert!(edges.is_empty(), "these form a cycle: {edges:#?}");
        }
    }
}

#[test]
fn decide_imports_nothing_that_does_io_and_reads_no_clock() {
    let all = modules();
    for (module, text) in all.iter().filter(|(module, _)| module[0] == "decide") {
        for (_, path) in imports(text) {
            let does_io = |used: Module| ["files", "crds"].contains(&used[used.len() - 1].as_str());
            let is_pure = || PURE.iter().any(|pure| path.join("::").starts_with(pure));
            assert!(
                resolve(&all, module, &path).map_or_else(is_pure, |used| !does_io(used)),
                "{module:?} imports {path:?}"
            );
        }
        for word in [
            "::now(",
            "std::fs",
            "std::io",
            "std::net",
            "std::thread",
            "std::env",
            "tracing::",
            "println!",
        ] {
            assert!(!text.contains(word), "{module:?} has {word}");
        }
    }
}
