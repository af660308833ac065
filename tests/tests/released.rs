//! Tests that the flags, chart values, CRD fields and JSON fields which earlier releases made
//! public are still there.
//!
//! `tests/released` lists those names. The `api` and `cluster` suites check the ones that need a
//! cluster.

use std::{fs, process::Command};

use anyhow::{Context, Result, ensure};
use plimsoll_policy::files;
use plimsoll_rig::sibling_binary;
use plimsoll_tests::{has_fields, released_names};
use serde_json::Value;
use xtask::workspace;

/// Runs `plimsoll` at the root of the checkout with no cluster, and returns its standard output.
/// Spaces separate the `arguments`.
fn run_plimsoll(arguments: &str) -> Result<String> {
    let output = Command::new(sibling_binary("plimsoll")?)
        .args(arguments.split(' '))
        .env("KUBECONFIG", "/dev/null")
        .current_dir(workspace())
        .output()?;

    ensure!(output.status.success(), "{arguments}: {output:?}");
    Ok(String::from_utf8(output.stdout)?)
}

/// Returns whether a command's help lists this flag or environment variable.
fn help_lists(help: &str, name: &str) -> bool {
    // What follows the name is matched too, so that a longer name does not pass for it.
    let with_value = format!("  {name} ");
    let with_optional_value = format!("  {name}[=");
    let without_value = format!(" {name}\n");
    let as_variable = format!("env: {name}=");

    [with_value, with_optional_value, without_value, as_variable]
        .iter()
        .any(|form| help.contains(form))
}

/// Returns whether a JSON schema has the field at `path`, which has dots. A path passes through a
/// list into its items.
fn schema_has_field(mut schema: &Value, path: &str) -> bool {
    for field in path.split('.') {
        let in_object = schema["properties"].get(field);
        let in_list_item = schema["items"]["properties"].get(field);

        match in_object.or(in_list_item) {
            Some(field_schema) => schema = field_schema,
            None => return false,
        }
    }
    true
}

#[test]
fn every_command_keeps_its_flags_and_variables() -> Result<()> {
    for (command, flags) in released_names("flag")? {
        let help = run_plimsoll(&format!("{command} --help"))?;

        for flag in flags {
            ensure!(help_lists(&help, flag), "{command} has no {flag}");
        }
    }
    Ok(())
}

#[test]
fn the_commands_that_work_on_files_keep_their_fields() -> Result<()> {
    for (command, fields) in released_names("json")? {
        let output = run_plimsoll(&format!("{command} -o json"))?;

        has_fields(command, &output, &fields)?;
    }
    Ok(())
}

#[test]
fn the_chart_keeps_its_values() -> Result<()> {
    let schema_file = workspace().join("deploy/chart/values.schema.json");
    let schema = serde_json::from_slice(&fs::read(schema_file)?)?;

    for value in released_names("value")?.into_values().flatten() {
        ensure!(schema_has_field(&schema, value), "{value} is gone");
    }
    Ok(())
}

#[test]
fn the_crds_keep_their_fields() -> Result<()> {
    let folders = ["deploy/crds", "deploy/crds/optional"].map(|folder| workspace().join(folder));
    let crds = files::read(&folders)?;

    for (plural, fields) in released_names("field")? {
        let crd = crds
            .iter()
            .find(|crd| crd.value["spec"]["names"]["plural"] == plural)
            .with_context(|| format!("{plural} is gone"))?;
        let schema = &crd.value["spec"]["versions"][0]["schema"]["openAPIV3Schema"];

        for field in fields {
            ensure!(schema_has_field(schema, field), "{plural} has no {field}");
        }
    }
    Ok(())
}
