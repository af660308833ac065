use anyhow::Result;

use super::{UsageTrace, WorkloadLimit};
use crate::text::DataFile;

const HEADER: &str = "workload,time,cpu_request_m,cpu_usage_m,mem_request_mib,mem_usage_mib\n";

fn read(text: &str) -> Result<UsageTrace> {
    let limit = WorkloadLimit { max: 9, advice: "" };
    UsageTrace::read(DataFile::read("f", text.as_bytes())?, limit)
}

fn with_header(rows: &str) -> String {
    format!("{HEADER}{rows}")
}

/// Reads rows that use 100m, 200m and so on at `times`, and returns the millicores of each step.
fn cpu_by_step(times: &[&str]) -> Vec<Option<u64>> {
    let mut text = format!("sep=,\nCPU by pod\n{HEADER}");
    for (index, time) in times.iter().enumerate() {
        let millicores = 100 * (index + 1);
        text += &format!("a,{time},1000,{millicores},64,32\n");
    }

    let trace = read(&text).unwrap();
    let timeline = &trace.workloads[0].timeline;
    (0..trace.steps)
        .map(|step| Some(timeline.at(step)?.cpu()?.0))
        .collect()
}

#[track_caller]
fn assert_refused(text: &str, expected: &str) {
    let message = format!("{:#}", read(text).err().unwrap());
    assert!(message.contains(expected), "{message}");
}

#[test]
fn steps_dates_and_unix_times_give_the_same_steps() {
    let steps = ["7", "8", "10"];
    let seconds = ["1772409600", "1772409899.5", "1772410501"];
    let milliseconds = ["1772409600000", "1772409900000", "1.7724105e12"];
    let dates = [
        "2026-03-02 00:00:00",
        "2026-03-02 00:05:00",
        "2026-03-02 00:15",
    ];
    let dates_with_offsets = [
        "2026-03-02T01:00:00+01:00",
        "2026-03-02T00:05:00Z",
        "2026-03-02T00:15:00.000Z",
    ];

    let seconds_from_start = ["0", "300", "900"];
    let slashes = [
        "2026/03/04 21:00:00",
        "2026/03/04 21:05:00",
        "2026/03/04 21:15",
    ];
    let month_names = [
        "4 Mar 2026 21:00:00",
        "4 Mar 2026 21:05:00",
        "04 Mar 2026 21:15",
    ];

    for times in [
        steps,
        seconds,
        milliseconds,
        dates,
        dates_with_offsets,
        seconds_from_start,
        slashes,
        month_names,
    ] {
        let expected = [Some(100), Some(200), None, Some(300)];
        assert_eq!(cpu_by_step(&times), expected, "{times:?}");
    }
}

#[test]
fn rows_within_one_step_are_averaged() {
    let minutes_0_1_and_5 = ["1772409600", "1772409660", "1772409900"];

    assert_eq!(cpu_by_step(&minutes_0_1_and_5), [Some(150), Some(300)]);
}

#[test]
fn a_row_that_spans_several_steps_fills_them() {
    let minutes_0_and_10 = ["1772409600", "1772410200"];

    let cpu = cpu_by_step(&minutes_0_and_10);

    assert_eq!(cpu, [Some(100), Some(100), Some(200)]);
}

#[test]
fn rows_may_come_in_any_order() {
    let cpu = cpu_by_step(&["2", "0", "1"]);

    assert_eq!(cpu, [Some(200), Some(300), Some(100)]);
}

#[test]
fn a_use_with_three_decimals_is_read_between_tabs() {
    let text = with_header("web,0,1000,12.375,64,32").replace(',', "\t");

    let trace = read(&text).unwrap();

    let usage = trace.workloads[0].timeline.at(0).unwrap();
    assert_eq!(usage.millicores, 12.375);
}

#[test]
fn pods_of_one_name_are_told_apart_by_their_namespace_or_else_doubted() {
    let mut with_namespaces = format!("namespace,{HEADER}");
    let mut without = HEADER.to_owned();
    for step in 0..10 {
        for (namespace, second) in [("dev", 0), ("test", 22)] {
            let row = format!(
                "db-0,{},4000,2400,64,32\n",
                1_772_409_600 + 300 * step + second
            );
            with_namespaces += &format!("{namespace},{row}");
            without += &row;
        }
    }

    let told_apart = read(&with_namespaces).unwrap();
    let merged = read(&without).unwrap();

    assert_eq!(told_apart.workloads[1].name, "test/db-0");
    assert_eq!(told_apart.warnings, [""; 0]);
    assert!(merged.warnings.concat().contains("a name of its own"));
}

#[test]
fn use_that_looks_like_cores_or_gib_is_doubted() {
    let warnings = |row| read(&with_header(row)).unwrap().warnings.concat();

    assert!(warnings("a,0,1000,0.9,512,100").contains("looks like cores"));
    assert!(warnings("a,0,100,10,4096,3.8").contains("looks like GiB"));
    assert_eq!(warnings("a,0,1000,5,4096,30"), "");
}

#[test]
fn a_traces_size_follows_its_rows_and_not_its_span() {
    let text = with_header("a,0,1,1,1,1\na,109999,1,1,1,1").replace("time", "step");

    let trace = read(&text).unwrap();

    assert_eq!(trace.steps, 110_000);
    assert_eq!(trace.workloads[0].timeline.sample_count(), 2);
}

#[test]
fn a_decimal_comma_is_read_unless_it_could_separate_thousands() {
    let with_semicolons = |rows: &str| format!("{}{rows}", HEADER.replace(',', ";"));

    let trace = read(&with_semicolons("a;0;1000;12,375;64;0,5\n")).unwrap();

    assert_eq!(
        trace.workloads[0].timeline.at(0).unwrap().millicores,
        12.375
    );
    assert_refused(
        &with_semicolons("a;0;1000;12,375;64;32\n"),
        "separator of thousands",
    );
    assert_refused(
        &with_semicolons("a;0;2.000;12,5;64;32\n"),
        "separator of thousands",
    );
}

#[test]
fn a_workload_may_be_named_sum() {
    let trace = read(&with_header("sum,0,1000,12,64,32")).unwrap();

    assert_eq!(trace.workloads[0].name, "sum");
}

#[test]
fn monitoring_exports_are_refused_by_name() {
    let prometheus_reply = r#"{"status":"success","data":{"resultType":"matrix"}}"#;
    let grafana_panel = "sep=,\n\"Time\",\"web-0\",\"api-0\"\n2026-03-02 00:00:00,0.2,0.3";

    assert_refused(prometheus_reply, "is a reply of Prometheus");
    assert_refused(grafana_panel, "one Grafana panel");
}

#[test]
fn amounts_in_the_wrong_unit_are_refused() {
    assert_refused(
        &with_header("a,0,1000,1,1024,419430400"),
        "mem_usage_mib: \"419430400\" is more than any machine has; write MiB",
    );
    assert_refused(&with_header("a,0,0.5,1,1,1"), "not cores");
}

#[test]
fn ambiguous_repeated_or_distant_times_are_refused() {
    assert_refused(
        &with_header("a,01/02/2026 10:00,1,1,1,1"),
        "line 2: time: \"01/02/2026 10:00\" is not a step or a time",
    );
    assert_refused(
        &with_header("a,0,1,1,1,1\na,1772409600,1,1,1,1"),
        "mixes steps and times",
    );
    assert_refused(
        &with_header("a,0,1,1,1,1\na,1,1,1,1,1\na,0,1,1,1,1"),
        "a second row for step 0",
    );
    assert_refused(
        &with_header("a,0,1,1,1,1\na,110000,1,1,1,1"),
        "limit of 110000 steps",
    );
}
