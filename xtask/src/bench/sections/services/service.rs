//! The real servers that the services section measures, and the requests that they get.
//!
//! For each request, nginx compresses a page, and Redis returns a list.

use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use plimsoll_rig::{
    Load, Qos, RunningLoad, Server, Traffic, Tree, free_loopback_address, wait_until,
};

use crate::files;
use crate::run::Run;

const START_TIMEOUT: Duration = Duration::from_secs(10);
const PAGE_LINES: u64 = 1200;
const REDIS_LIST_ITEMS: usize = 600;

/// A real server program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::bench) enum Service {
    Nginx,
    Redis,
}

impl Service {
    pub(in crate::bench) const ALL: [Self; 2] = [Self::Nginx, Self::Redis];

    pub(in crate::bench) fn name(self) -> &'static str {
        match self {
            Self::Nginx => "nginx",
            Self::Redis => "Redis",
        }
    }

    pub(super) fn requests_per_second(self) -> f64 {
        match self {
            Self::Nginx => 1000.0,
            Self::Redis => 3000.0,
        }
    }

    fn request(self) -> &'static str {
        match self {
            Self::Nginx => {
                "GET /index.html HTTP/1.1\r\nHost: bench\r\nAccept-Encoding: gzip\r\n\r\n"
            }
            Self::Redis => "LRANGE list 0 -1\r\n",
        }
    }

    /// Starts the server in a new online pod, and returns once it is ready for requests.
    pub(super) fn start(self, tree: &Tree, work_dir: &Path) -> Result<RunningService> {
        let address = free_loopback_address()?;
        let argv = match self {
            Self::Nginx => configure_nginx(work_dir, address)?,
            Self::Redis => redis_argv(work_dir, address),
        };

        let process = tree.add_pod(Qos::Burstable)?.spawn(Load::Program(argv))?;
        wait_until(self.name(), START_TIMEOUT, || {
            Ok(TcpStream::connect(address).is_ok())
        })?;
        if self == Self::Redis {
            fill_redis_list(address)?;
        }

        Ok(RunningService {
            service: self,
            address,
            _process: process,
        })
    }
}

/// A server that listens on loopback. It is killed when this is dropped.
pub(super) struct RunningService {
    service: Service,
    address: SocketAddr,
    _process: RunningLoad,
}

impl RunningService {
    /// Returns the load that sends this traffic to the server.
    pub(super) fn client_load(&self, traffic: Traffic) -> Load {
        let server = Server {
            address: self.address,
            request: self.service.request().to_owned(),
        };
        Load::Client { traffic, server }
    }
}

/// Writes the page that nginx serves: a list of scattered numbers.
pub(super) fn write_page(work_dir: &Path) -> Result<()> {
    let mut page = String::new();
    for line in 0..PAGE_LINES {
        let number = line * line * 7919 % 100_003;
        page += &format!("<li>{number}</li>\n");
    }

    files::write(&work_dir.join("index.html"), page)
}

/// Writes a configuration for one nginx process that stays within `work_dir`, and returns the
/// command line that uses it.
fn configure_nginx(work_dir: &Path, address: SocketAddr) -> Result<Vec<String>> {
    let root = work_dir.display();
    let config = format!(
        "daemon off;
         master_process off;
         pid {root}/pid;
         events {{}}
         http {{
             client_body_temp_path {root};
             proxy_temp_path {root};
             fastcgi_temp_path {root};
             uwsgi_temp_path {root};
             scgi_temp_path {root};
             access_log off;
             gzip on;
             keepalive_requests 10000000;
             server {{
                 listen {address};
                 root {root};
             }}
         }}"
    );
    let config_path = work_dir.join("nginx.conf");
    files::write(&config_path, config)?;

    let config_path = config_path.display().to_string();
    let argv = ["nginx", "-e", "stderr", "-c", &config_path];
    Ok(argv.map(String::from).to_vec())
}

fn redis_argv(work_dir: &Path, address: SocketAddr) -> Vec<String> {
    let port = address.port().to_string();
    let dir = work_dir.display().to_string();

    let argv = [
        "redis-server",
        "--bind",
        "127.0.0.1",
        "--port",
        &port,
        "--dir",
        &dir,
    ];
    argv.map(String::from).to_vec()
}

fn fill_redis_list(address: SocketAddr) -> Result<()> {
    let items = (0..REDIS_LIST_ITEMS).map(|number| format!("item-{number}"));

    Command::new("redis-cli")
        .args(["-p", &address.port().to_string(), "RPUSH", "list"])
        .args(items)
        .read()?;
    Ok(())
}
