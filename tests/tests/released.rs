//! What releases made public is still there. The `api` and `cluster` suites check what needs a cluster.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use plimsoll_policy::files;
use plimsoll_tests::{has_fields, released_names};
use serde_json::Value;
use xtask::workspace;

fn plimsoll(arguments: &str) -> Result<String> {
    let mut command = Command::new(plimsoll_rig::sibling_binary("plimsoll")?);
    command
        .args(arguments.split(' '))
        .env("KUBECONFIG", "/dev/null")
        .current_dir(workspace());
    let output = command.output()?;
    ensure!(output.status.success(), "{arguments}: {output:?}");
    Ok(String::from_utf8(output.stdout)?)
}

fn allows(schema: &Value, path: &str) -> bool {
    let found = path.split('.').try_fold(schema, |schema, field| {
        schema["properties"]
            .get(field)
            .or(schema["items"]["properties"].get(field))
    });
    found.is_some()
}

#[test]
fn every_command_keeps_its_flags_and_variables() -> Result<()> {
    for (command, flags) in released_names("flag")? {
        let help = plimsoll(&format!("{command} --help"))?;
        for flag in flags {
            let forms = [
                format!("  {flag} "),
                format!("  {flag}[="),
                format!(" {flag}\n"),
                format!("env: {flag}="),
            ];
            ensure!(
                forms.iter().any(|form| help.contains(form)),
                "{command} has no {flag}"
            );
        }
    }
    Ok(())
}

#[test]
fn the_commands_that_work_on_files_keep_their_fields() -> Result<()> {
    released_names("json")?
        .into_iter()
        .try_for_each(|(command, fields)| {
            has_fields(command, &plimsoll(&format!("{command} -o json"))?, &fields)
        })
}

#[test]
fn the_chart_keeps_its_values() -> Result<()> {
    let schema = std::fs::read(workspace().join("deploy/chart/values.schema.json"))?;
    let schema = serde_json::from_slice(&schema)?;
    for value in released_names("value")?.into_values().flatten() {
        ensure!(allows(&schema, value), "{value} is gone");
    }
    Ok(())
}

#[test]
fn the_crds_keep_their_fields() -> Result<()> {
    let crds =
        files::read(&["deploy/crds", "deploy/crds/optional"].map(|it| workspace().join(it)))?;
    for (plural, fields) in released_names("field")? {
        let crd = crds
            .iter()
            .find(|crd| crd.value["spec"]["names"]["plural"] == plural);
        let version =
            &crd.with_context(|| format!("{plural} is gone"))?.value["spec"]["versions"][0];
        for field in fields {
            ensure!(
                allows(&version["schema"]["openAPIV3Schema"], field),
                "{plural} has no {field}"
            );
        }
    }
    Ok(())
}
