//! `plimsoll top`: a view of one node that refreshes itself.
//!
//! This module polls the agent and drives the terminal. [`Dashboard`] holds what is shown.

mod chart;
mod dashboard;

use std::{
    io::{IsTerminal, stdin, stdout},
    net::SocketAddr,
    thread,
    time::Duration,
};

use anyhow::Result;
use futures::future::try_join;
use plimsoll_cluster::{self as cluster, Access};
use plimsoll_core::{
    model::PodUid,
    text::{escape_control_chars, parse_duration},
};
use rustix::termios::tcgetwinsize;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

use self::dashboard::{Dashboard, ScreenSize, SortKey};
use crate::{
    agent_client::AgentClient,
    output::{self, Output},
    why,
};

/// The agent's report changes once a second, and rates need two different reports.
const MIN_INTERVAL: Duration = Duration::from_millis(1100);

/// The escape sequence that moves the cursor to the top left and clears the screen.
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

/// The size that is assumed of a terminal which does not report its own.
const DEFAULT_SCREEN: ScreenSize = ScreenSize {
    columns: 80,
    rows: 24,
};

/// The arguments of `plimsoll top`.
#[derive(clap::Args)]
pub(crate) struct TopOptions {
    /// A node of the cluster
    #[arg(required_unless_present = "address", conflicts_with = "address")]
    node: Option<String>,
    /// Ask the agent that listens here, such as a standalone one
    #[arg(long, value_name = "ADDR")]
    address: Option<SocketAddr>,
    /// The time between two looks
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_duration)]
    interval: Duration,
    /// The figure by which to list the pods
    #[arg(long, value_enum, default_value_t)]
    sort: SortKey,
    /// Print once and exit, as it does when the output is no terminal
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

pub(crate) async fn run(options: TopOptions) -> Result<()> {
    let agent = connect(&options).await?;
    let interval = options.interval.max(MIN_INTERVAL);

    // The first report is only the baseline for the pods' rates.
    let mut dashboard = Dashboard::sorted_by(options.sort);
    dashboard.update(agent.get("status").await?, Vec::new());

    let is_interactive = stdout().is_terminal() && !options.once && !options.output.is_json();
    if is_interactive {
        return run_interactively(&agent, dashboard, interval).await;
    }

    sleep(interval).await;
    refresh(&agent, &mut dashboard).await?;

    let unlimited_rows = ScreenSize {
        rows: usize::MAX,
        ..DEFAULT_SCREEN
    };
    let lines = dashboard.lines(unlimited_rows);
    options.output.print(&dashboard, &lines)
}

async fn connect(options: &TopOptions) -> Result<AgentClient> {
    let access = &options.access;
    if let Some(address) = options.address {
        return AgentClient::at_address(address, access);
    }

    // Clap requires a node where there is no address.
    let node = options.node.as_deref().unwrap_or_default();
    Ok(AgentClient::on_node(node, access.connect().await?, access))
}

async fn refresh(agent: &AgentClient, dashboard: &mut Dashboard) -> Result<()> {
    let (report, decisions) = try_join(agent.get("status"), agent.get("journal/latest")).await?;
    dashboard.update(report, decisions);
    Ok(())
}

/// Redraws the screen after each interval, and traces a pod whenever its number is typed.
async fn run_interactively(
    agent: &AgentClient,
    mut dashboard: Dashboard,
    interval: Duration,
) -> Result<()> {
    // The sender stays here too, so that the end of the input does not cut every wait short.
    let (sender, mut typed_lines) = mpsc::channel(1);
    if stdin().is_terminal() {
        spawn_line_reader(sender.clone());
    }

    loop {
        if let Ok(Some(line)) = timeout(interval, typed_lines.recv()).await
            && let Some(uid) = dashboard.pod_with_number(&line)
        {
            show_trace(agent, uid).await?;
            typed_lines.recv().await;
        }

        // A failure is only shown, since an agent that is restarting is worth waiting for.
        let banner = match refresh(agent, &mut dashboard).await {
            Ok(()) => "To see what a pod waits for, type its number and Enter.".into(),
            Err(error) => error_line(&error),
        };
        draw(banner, &dashboard)?;
    }
}

fn spawn_line_reader(sender: mpsc::Sender<String>) {
    thread::spawn(move || {
        for line in stdin().lines().map_while(Result::ok) {
            if sender.blocking_send(line).is_err() {
                break;
            }
        }
    });
}

async fn show_trace(agent: &AgentClient, uid: &PodUid) -> Result<()> {
    output::write_unescaped(CLEAR_SCREEN)?;

    let mut lines = match why::trace_pod(agent, uid, why::DEFAULT_TRACE_DURATION).await {
        Ok(report) => report.lines(),
        Err(error) => vec![error_line(&error)],
    };
    lines.push(String::new());
    lines.push("Press Enter to go back.".into());
    Output::print_lines(&lines)
}

/// Replaces the screen's content in one write, cropped to fit.
fn draw(banner: String, dashboard: &Dashboard) -> Result<()> {
    let screen = terminal_size();

    let mut lines = vec![banner];
    lines.extend(dashboard.lines(screen));
    // The last row is left for what the user types.
    lines.truncate(screen.rows - 1);

    let mut text = String::from(CLEAR_SCREEN);
    for line in lines {
        text.extend(escape_control_chars(&line).chars().take(screen.columns));
        text.push('\n');
    }
    output::write_unescaped(&text)
}

fn terminal_size() -> ScreenSize {
    match tcgetwinsize(stdout()) {
        Ok(size) if size.ws_row > 0 => ScreenSize {
            columns: size.ws_col.into(),
            rows: size.ws_row.into(),
        },
        _ => DEFAULT_SCREEN,
    }
}

fn error_line(error: &anyhow::Error) -> String {
    format!("error: {}", cluster::describe_error(error))
}
