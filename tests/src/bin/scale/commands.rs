//! `status` and `doctor` at 5,000 nodes. One server on the lab's own network answers for every
//! agent, through the API server's real proxy, and another never answers.

use std::{
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    process::Command,
    thread,
    time::Instant,
};

use anyhow::{Result, ensure};
use kube::Client;
use serde_json::{Value, json};
use xtask::lab::GATEWAY;

use crate::{
    create_all,
    nodes::{NODES, name},
    pod,
};

const SILENT: usize = 10;

fn answer(mut stream: &TcpStream) -> std::io::Result<()> {
    let usage = json!({"onlineCpu": 9000, "bestEffortCpu": 1000, "onlineMemory": 1 << 30, "bestEffortMemory": 0});
    // As long as a real report.
    let body =
        json!({"ready": true, "usage": usage, "reasons": {"size": ["x".repeat(3000)]}}).to_string();
    let reply = format!(
        "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    for line in BufReader::new(stream).lines() {
        if line?.is_empty() {
            stream.write_all(reply.as_bytes())?;
        }
    }
    Ok(())
}

pub(crate) async fn measure(client: &Client, binary: &str) -> Result<()> {
    let (live, silent) = (
        TcpListener::bind((GATEWAY, 0))?,
        TcpListener::bind((GATEWAY, 0))?,
    );
    let ports = [live.local_addr()?.port(), silent.local_addr()?.port()];
    thread::spawn(move || {
        live.incoming()
            .flatten()
            .for_each(|it| drop(thread::spawn(move || answer(&it))))
    });
    let agent = |number: usize| {
        let mut pod = pod("plimsoll-system", &format!("agent-{number}"), &name(number));
        let port = ports[usize::from(number.is_multiple_of(NODES / SILENT))];
        pod["metadata"]["labels"] =
            json!({"app.kubernetes.io/name": "plimsoll", "app.kubernetes.io/component": "agent"});
        pod["spec"]["serviceAccountName"] = "plimsoll-agent".into();
        pod["spec"]["containers"][0]["ports"] = json!([{"name": "metrics", "containerPort": port}]);
        pod["status"] = json!({"podIP": GATEWAY, "podIPs": [{"ip": GATEWAY}]});
        pod
    };
    create_all(client, (0..NODES).map(agent)).await?;
    for arguments in [
        &["status"][..],
        &["status"],
        &["doctor"],
        &["status", "--timeout=20s"],
    ] {
        let start = Instant::now();
        let output = Command::new(binary)
            .args(arguments)
            .arg("--output=json")
            .output()?;
        let (took, all) = (
            start.elapsed(),
            serde_json::from_slice::<Value>(&output.stdout)?,
        );
        let is_about_silence = |it: &&Value| it["message"].to_string().contains("does not answer");
        let findings = all["findings"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(is_about_silence);
        let lists = findings.map(|it| &it["subjects"]).chain([&all["silent"]]);
        let named: Vec<_> = lists.filter_map(Value::as_array).flatten().collect();
        ensure!(
            named.contains(&&json!(name(0))),
            "{arguments:?} does not name a silent node"
        );
        println!(
            "{arguments:?}: {took:.1?}; {SILENT} agents are silent, and it has no answer from {}",
            named.len()
        );
    }
    Ok(())
}
