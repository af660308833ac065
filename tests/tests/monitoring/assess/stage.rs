//! Runs `plimsoll assess` on a made-up cluster, whose history is in a real Prometheus.
//!
//! One server on loopback stands in for the API server, which lists the Nodes and Pods, and passes
//! Prometheus's queries on. A test can have it answer some of those in Prometheus's place.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    process::Command,
    thread,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use plimsoll_rig::{free_loopback_address, sibling_binary};
use plimsoll_tests::{PrometheusServer, import_samples};
use serde_json::{Value, json};

use super::cluster::MadeUpCluster;

/// The path under which the API server's proxy leads to Prometheus's Service.
const PROXY_PATH: &str = "/api/v1/namespaces/monitoring/services/prometheus-operated:9090/proxy";

/// What the server does with one of Prometheus's queries.
pub(super) enum Front {
    Forward,
    HangUp,
    Reply(Value),
}

/// How the command learns where Prometheus is.
#[derive(Clone, Copy)]
pub(super) enum Address {
    Given,
    Found,
    /// It is given one on which nothing listens.
    Closed,
}

pub(super) struct Stage {
    pub(super) cluster: MadeUpCluster,
    pub(super) address: Address,
    /// This gets each query's path and parameters.
    pub(super) front: Box<dyn FnMut(&str) -> Front + Send>,
    pub(super) price_list: Option<&'static str>,
}

impl Stage {
    pub(super) fn new(cluster: MadeUpCluster) -> Self {
        Self {
            cluster,
            address: Address::Given,
            front: Box::new(|_| Front::Forward),
            price_list: None,
        }
    }

    /// Returns the command's JSON, or an error with what it said.
    pub(super) fn assess(self) -> Result<Value> {
        let folder = tempfile::tempdir()?;
        let contents = self.cluster.contents(time_well_within_a_step()? as i64)?;
        import_samples(folder.path(), &contents.openmetrics())?;

        let prometheus_address = free_loopback_address()?.to_string();
        let prometheus = Command::new("prometheus");
        let _prometheus = PrometheusServer::start(
            prometheus,
            &prometheus_address,
            folder.path(),
            &json!({}),
            &json!({}),
        )?;

        let listener = TcpListener::bind("127.0.0.1:0")?;
        let url = format!("http://{}", listener.local_addr()?);
        let mut server = Server {
            nodes: self.cluster.nodes,
            pods: contents.pods,
            prometheus_address,
            front: self.front,
        };
        // The thread ends with the tests' process.
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let _ = server.answer(stream);
            }
        });

        let kubeconfig = folder.path().join("kubeconfig");
        let config = json!({
            "clusters": [{"name": "a", "cluster": {"server": url}}],
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "current-context": "a",
        });
        fs::write(&kubeconfig, config.to_string())?;

        let mut command = Command::new(sibling_binary("plimsoll")?);
        command
            .args(["assess", "--output=json", "--kubeconfig"])
            .arg(kubeconfig);
        match self.address {
            Address::Given => command.arg(format!("--prometheus={url}{PROXY_PATH}")),
            Address::Closed => {
                command.arg(format!("--prometheus=http://{}", free_loopback_address()?))
            }
            Address::Found => &mut command,
        };
        if let Some(price_list) = self.price_list {
            let path = folder.path().join("prices.csv");
            fs::write(&path, price_list)?;
            command.arg("--catalog").arg(path);
        }

        let output = command.output()?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8(output.stderr)?
        );
        Ok(serde_json::from_slice(&output.stdout)?)
    }
}

/// Returns the Unix time, after waiting if a step is about to end. The command must see the same last
/// step as the history was made for.
fn time_well_within_a_step() -> Result<u64> {
    let seconds_left = 300 - UNIX_EPOCH.elapsed()?.as_secs() % 300;
    if seconds_left < 30 {
        thread::sleep(Duration::from_secs(seconds_left));
    }
    Ok(UNIX_EPOCH.elapsed()?.as_secs())
}

struct Server {
    nodes: Vec<Value>,
    pods: Vec<Value>,
    prometheus_address: String,
    front: Box<dyn FnMut(&str) -> Front + Send>,
}

impl Server {
    /// Answers one request, and closes its connection.
    fn answer(&mut self, mut stream: TcpStream) -> Result<()> {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let target = head
            .first()
            .and_then(|line| line.split(' ').nth(1))
            .context("no request")?;

        let list = |items: &[Value]| json!({"metadata": {}, "items": items});
        let (status, body) = if let Some(query) = target.strip_prefix(PROXY_PATH) {
            match (self.front)(query) {
                Front::Forward => return self.forward(query, stream),
                Front::HangUp => return Ok(()),
                Front::Reply(body) => (200, body),
            }
        } else if target.starts_with("/api/v1/nodes?") {
            (200, list(&self.nodes))
        } else if target.starts_with("/api/v1/pods?") {
            (200, list(&self.pods))
        } else {
            (
                403,
                json!({"kind": "Status", "code": 403, "message": "only nodes and pods may be listed"}),
            )
        };

        write!(
            stream,
            "HTTP/1.0 {status} -\r\nContent-Type: application/json\r\n\r\n{body}"
        )?;
        Ok(())
    }

    fn forward(&self, query: &str, mut stream: TcpStream) -> Result<()> {
        let mut upstream = TcpStream::connect(&self.prometheus_address)?;
        write!(upstream, "GET {query} HTTP/1.0\r\n\r\n")?;
        std::io::copy(&mut upstream, &mut stream)?;
        Ok(())
    }
}
