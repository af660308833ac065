//! `plimsoll pause` and `plimsoll resume`

use anyhow::Result;
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::{
    nodes::{self, Selection},
    output::Output,
};
use crate::{cluster::Access, model::names};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

/// Says whether every node took the change.
pub async fn run(options: Options, pause: bool) -> Result<bool> {
    let client = options.access.connect().await?;
    let names: Vec<_> =
        options.selection.list(&client).await?.iter().map(ResourceExt::name_any).collect();
    let (done, change) = match pause {
        true => ("paused", json!({names::PAUSED: format!("{:.0}", Timestamp::now())})),
        false => ("resumed", json!({names::PAUSED: null, names::RELEASED: null})),
    };
    let errors = nodes::annotate(&client, &names, change).await;

    let (mut lines, mut nodes) = (Vec::new(), Vec::new());
    for (name, error) in names.iter().zip(&errors) {
        lines.push(format!("{name}: {}", error.as_deref().unwrap_or(done)));
        nodes.push(json!({"name": name, done: error.is_none(), "error": error}));
    }
    options.output.print(&json!({"nodes": nodes}), &lines)?;
    Ok(errors.iter().all(Option::is_none))
}
