//! Measures `plimsoll status` and `plimsoll doctor` at 5,000 nodes.
//!
//! Both commands query every agent through the API server's real proxy. One server on the lab's own
//! network answers for nearly all the agents. The others, the silent agents, point at a port that
//! accepts connections and never answers.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    process::Command,
    thread,
    time::Instant,
};

use anyhow::{Result, ensure};
use kube::Client;
use plimsoll_tests::NAMESPACE;
use serde_json::{Value, json};
use xtask::lab::GATEWAY;

use crate::objects::{NODE_COUNT, create_all, node_name, pod};

const SILENT_AGENTS: usize = 10;

/// The length of the filler that makes a fake report as long as a real one.
const REPORT_PADDING_BYTES: usize = 3000;

/// Creates an agent's pod on each Node, and prints how long the binary `plimsoll` takes for each
/// command. The Nodes must already exist.
pub(crate) async fn measure(client: &Client, plimsoll: &str) -> Result<()> {
    let answering = TcpListener::bind((GATEWAY, 0))?;
    let silent = TcpListener::bind((GATEWAY, 0))?;
    let answering_port = answering.local_addr()?.port();
    let silent_port = silent.local_addr()?.port();
    thread::spawn(move || serve_reports(&answering));

    let agents = (0..NODE_COUNT).map(|index| {
        let is_silent = index.is_multiple_of(NODE_COUNT / SILENT_AGENTS);
        let port = if is_silent {
            silent_port
        } else {
            answering_port
        };
        agent_pod(index, port)
    });
    create_all(client, agents).await?;

    time_command(plimsoll, &["status"])?;
    time_command(plimsoll, &["status"])?;
    time_command(plimsoll, &["doctor"])?;
    time_command(plimsoll, &["status", "--timeout=20s"])
}

/// Returns the pod of the agent on the Node with this index, which claims to serve on `port`.
fn agent_pod(index: usize, port: u16) -> Value {
    let mut pod = pod(NAMESPACE, &format!("agent-{index}"), &node_name(index));

    pod["metadata"]["labels"] = json!({
        "app.kubernetes.io/name": "plimsoll",
        "app.kubernetes.io/component": "agent",
    });
    pod["spec"]["serviceAccountName"] = "plimsoll-agent".into();
    pod["spec"]["containers"][0]["ports"] = json!([{"name": "metrics", "containerPort": port}]);
    pod["status"] = json!({"podIP": GATEWAY, "podIPs": [{"ip": GATEWAY}]});
    pod
}

fn serve_reports(listener: &TcpListener) {
    for stream in listener.incoming().flatten() {
        thread::spawn(move || answer_requests(&stream));
    }
}

/// Answers every request on the connection with the same report of a healthy agent.
fn answer_requests(mut stream: &TcpStream) -> io::Result<()> {
    let report = json!({
        "ready": true,
        "usage": {
            "onlineCpu": 9000,
            "bestEffortCpu": 1000,
            "onlineMemory": 1 << 30,
            "bestEffortMemory": 0,
        },
        "reasons": {"size": ["x".repeat(REPORT_PADDING_BYTES)]},
    });
    let body = report.to_string();
    let reply = format!(
        "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );

    // The requests have no bodies, so each ends at an empty line.
    for line in BufReader::new(stream).lines() {
        if line?.is_empty() {
            stream.write_all(reply.as_bytes())?;
        }
    }
    Ok(())
}

/// Runs one command, and prints its duration and the number of agents that it gave up on.
fn time_command(plimsoll: &str, arguments: &[&str]) -> Result<()> {
    let start = Instant::now();
    let output = Command::new(plimsoll)
        .args(arguments)
        .arg("--output=json")
        .output()?;
    let elapsed = start.elapsed();

    let unanswered = unanswered_nodes(&serde_json::from_slice(&output.stdout)?);
    let silent_node = Value::from(node_name(0));
    ensure!(
        unanswered.contains(&silent_node),
        "{arguments:?} does not name a silent node"
    );

    println!(
        "{arguments:?}: {elapsed:.1?}; {SILENT_AGENTS} agents are silent, \
         and it has no answer from {}",
        unanswered.len()
    );
    Ok(())
}

/// Returns the names of the nodes whose agents did not answer. `doctor` has them in its findings,
/// and `status` in the field `silent`.
fn unanswered_nodes(output: &Value) -> Vec<Value> {
    let as_list = |value: &Value| value.as_array().cloned().unwrap_or_default();

    let mut nodes = as_list(&output["silent"]);
    for finding in as_list(&output["findings"]) {
        if finding["message"].to_string().contains("does not answer") {
            nodes.extend(as_list(&finding["subjects"]));
        }
    }
    nodes
}
