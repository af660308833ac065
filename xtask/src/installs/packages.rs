//! The workspace's packages that a registry must serve for `cargo install plimsoll` to work.
//!
//! The list comes from `cargo metadata`, so that a new crate cannot be left out.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::cargo::cargo;
use crate::run::Run;

/// The package that has the `plimsoll` binary.
pub(super) const BINARY_PACKAGE: &str = "plimsoll";

/// The part of the output of `cargo metadata` that is needed here.
#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

/// A member of the workspace.
#[derive(Deserialize)]
pub(super) struct Package {
    pub name: String,
    version: String,
    /// The registries that may have the package. `None` allows all, and `publish = false` in the
    /// manifest gives an empty list.
    publish: Option<Vec<String>>,
    dependencies: Vec<Dependency>,
}

/// A dependency of any kind: normal, build or development.
#[derive(Deserialize)]
struct Dependency {
    name: String,
}

impl Package {
    /// Returns `NAME-VERSION`, which names both the package's archive and the folder inside it.
    pub(super) fn archive_stem(&self) -> String {
        format!("{}-{}", self.name, self.version)
    }

    /// Returns the flag that selects this package in a Cargo command.
    pub(super) fn cargo_flag(&self) -> String {
        format!("--package={}", self.name)
    }

    fn is_published(&self) -> bool {
        match &self.publish {
            Some(registries) => !registries.is_empty(),
            None => true,
        }
    }
}

/// Returns [`BINARY_PACKAGE`], and every published member that it depends on, however indirectly.
pub(super) fn published() -> Result<Vec<Package>> {
    let json = cargo(&["metadata", "--no-deps", "--format-version=1"]).read()?;
    let metadata: Metadata =
        serde_json::from_str(&json).context("cannot parse the output of `cargo metadata`")?;
    Ok(select_needed(metadata.packages))
}

fn select_needed(members: Vec<Package>) -> Vec<Package> {
    let mut unvisited: BTreeMap<String, Package> = members
        .into_iter()
        .filter(Package::is_published)
        .map(|package| (package.name.clone(), package))
        .collect();

    let mut needed = Vec::new();
    let mut names_to_visit = vec![BINARY_PACKAGE.to_owned()];
    while let Some(name) = names_to_visit.pop() {
        // Any other name is third-party, unpublished or visited already.
        if let Some(package) = unvisited.remove(&name) {
            for dependency in &package.dependencies {
                names_to_visit.push(dependency.name.clone());
            }
            needed.push(package);
        }
    }
    needed
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(name: &str, dependencies: &[&str]) -> Package {
        let dependencies = dependencies.iter().map(|&name| Dependency {
            name: name.to_owned(),
        });
        Package {
            name: name.to_owned(),
            version: "0.1.0".to_owned(),
            publish: None,
            dependencies: dependencies.collect(),
        }
    }

    fn sorted_names(packages: &[Package]) -> Vec<&str> {
        let mut names: Vec<_> = packages
            .iter()
            .map(|package| package.name.as_str())
            .collect();
        names.sort_unstable();
        names
    }

    #[test]
    fn each_published_member_that_the_binary_depends_on_is_selected_once() {
        let unpublished = Package {
            publish: Some(Vec::new()),
            ..member("testing", &[])
        };
        let members = vec![
            member("plimsoll", &["cli", "testing", "serde"]),
            member("cli", &["node", "core"]),
            member("node", &["core"]),
            member("core", &[]),
            member("unrelated", &["core"]),
            unpublished,
        ];

        let needed = select_needed(members);

        assert_eq!(sorted_names(&needed), ["cli", "core", "node", "plimsoll"]);
    }

    #[test]
    fn the_real_workspace_gives_indirect_dependencies_and_no_test_support() {
        let packages = published().unwrap();

        let names = sorted_names(&packages);
        assert!(names.contains(&"plimsoll-scheduler"), "{names:?}");
        assert!(!names.contains(&"plimsoll-testing"), "{names:?}");
    }
}
