//! `scale`, a client that fills a bare API server with made-up objects and times Plimsoll there.
//!
//! `cargo xtask lab scale` runs this inside the lab's network namespace. Plimsoll runs on the host,
//! since timings from an emulated guest mean nothing.

mod commands;
mod controller;
mod evictions;
mod objects;

use std::env;

use anyhow::{Result, bail, ensure};
use kube::Client;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    ensure!(
        env::var_os("KUBECONFIG").is_some(),
        "run this with `cargo xtask lab scale`"
    );
    let client = Client::try_default().await?;

    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.as_slice() {
        [measurement, plimsoll] if measurement == "nodes" => {
            objects::create_nodes(&client).await?;
            controller::measure(&client, plimsoll).await?;
            commands::measure(&client, plimsoll).await
        }
        [measurement] if measurement == "evictions" => evictions::measure(&client).await,
        _ => bail!("usage: scale nodes PLIMSOLL | scale evictions"),
    }
}
