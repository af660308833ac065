//! `plimsoll assess` and the price lists that it shares with `plan`, as a user runs them.

use std::{fs, path::Path, process::Command};

use anyhow::Result;
use serde_json::Value;

const TRACE_HEADER: &str = "workload,step,cpu_request_m,cpu_usage_m,mem_request_mib,mem_usage_mib";
const ASSESS_TRACE: &str = "assess --node cpu=8,memory=32Gi --trace input.csv";

/// Runs the command in `folder`, with `input` as the file `input.csv`. Returns whether it succeeded,
/// and all that it printed.
fn plimsoll(folder: &Path, line: &str, input: &str) -> Result<(bool, String)> {
    fs::write(folder.join("input.csv"), input)?;
    let output = Command::new(env!("CARGO_BIN_EXE_plimsoll"))
        .args(line.split(' '))
        .current_dir(folder)
        .env("KUBECONFIG", "/dev/null")
        .output()?;

    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    Ok((output.status.success(), text))
}

#[test]
fn the_example_needs_no_cluster_and_says_that_it_is_made_up() -> Result<()> {
    let folder = tempfile::tempdir()?;

    let (_, text) = plimsoll(
        folder.path(),
        "assess --example -o json --policies out.yaml",
        "",
    )?;
    let (policies_are_valid, _) = plimsoll(folder.path(), "validate -f out.yaml", "")?;

    let assessment: Value = serde_json::from_str(&text)?;
    assert!(assessment["source"].to_string().contains("made up"));
    for pool in [&assessment["pools"][0], &assessment["pools"][1]] {
        assert_eq!(pool["confident"], true);
        assert!(pool["monthlyCost"]["needed"].as_f64() < pool["monthlyCost"]["now"].as_f64());
    }
    assert!(policies_are_valid);
    Ok(())
}

#[test]
fn no_output_overwrites_an_input_or_the_other_output() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let trace = format!("{TRACE_HEADER}\na,0,1000,100,64,32\n");

    for flags in [
        "--html ./input.csv",
        "--policies input.csv",
        "--html out --policies out",
    ] {
        let (succeeded, text) =
            plimsoll(folder.path(), &format!("{ASSESS_TRACE} {flags}"), &trace)?;

        assert!(
            !succeeded && text.contains("would be overwritten"),
            "{text}"
        );
        assert_eq!(fs::read_to_string(folder.path().join("input.csv"))?, trace);
    }
    Ok(())
}

#[test]
fn a_name_cannot_turn_the_text_around_or_break_its_line() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let trace = format!("{TRACE_HEADER}\n\u{202e}w\u{2028}eb,0,8000,100,1024,100\n");

    let (_, text) = plimsoll(folder.path(), &format!("{ASSESS_TRACE} --html out"), &trace)?;

    for shown in [text, fs::read_to_string(folder.path().join("out"))?] {
        assert!(shown.contains(r"\u{202e}w\u{2028}eb"), "{shown}");
        assert!(!shown.contains(['\u{202e}', '\u{2028}']));
    }
    Ok(())
}

#[test]
fn prices_and_sizes_that_cannot_be_right_are_refused_or_left_out() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let own = "name,vcpu,memory_mib,price,spot";
    let export = "API Name;Instance Memory;vCPUs;On Demand";

    // Each case has a price list, what the plan must say, and what it must not.
    for (price_list, expected, unexpected) in [
        (
            format!("{export}\nbig;256 GiB;64 vCPUs;$3,072 hourly\n"),
            "invalid or ambiguous",
            "3072",
        ),
        (
            format!("{export}\nsmall;8 GiB;2 vCPUs;$0,096 hourly\n"),
            "0.0960",
            "error",
        ),
        (
            format!("{}\nsmall;2;8192;0,096;\n", own.replace(',', ";")),
            "0.0960",
            "error",
        ),
        (
            format!("{own}\nbig,16,64,0.768,\n"),
            "memory_mib in MiB",
            "0.7680",
        ),
        (
            format!("{own}\nnano,2,512,0.0052,\n"),
            "nano: leaves pods no CPU or memory",
            "0.0052",
        ),
        (format!("{own}\nbig,16,65536,0.768,0\n"), "0.7680", "spot"),
    ] {
        let (_, text) = plimsoll(folder.path(), "plan types --catalog input.csv", &price_list)?;

        assert!(
            text.contains(expected) && !text.contains(unexpected),
            "{text}"
        );
    }
    Ok(())
}
