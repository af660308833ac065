//! Chooses the proxy for a server as kubectl does.
//!
//! Kube's own choice differs in ways that strand a user: it proxies loopback, does not let a domain
//! in `NO_PROXY` cover its subdomains, and lets `NO_PROXY` override a kubeconfig's `proxy-url`.

use std::{env, net::IpAddr, os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result};
use hyper::Uri;
use hyper_util::client::proxy::matcher::Matcher;

/// The proxy that `HTTPS_PROXY` and `NO_PROXY` give for this server.
pub(crate) fn from_environment(server: &Uri) -> Result<Option<Uri>> {
    choose(server, &variable("HTTPS_PROXY"), &variable("NO_PROXY"))
}

/// Replaces this process with one whose `NO_PROXY` has no empty entry, if it has any.
///
/// `NO_PROXY=$NO_PROXY,host` leaves such an entry, and kube then refuses to load a kubeconfig.
/// Changing the environment in place would be unsafe.
pub fn restart_with_valid_no_proxy() {
    let no_proxy = variable("NO_PROXY");
    let entries: Vec<_> = no_proxy.split(',').map(str::trim).collect();
    if no_proxy.is_empty() || variable("HTTPS_PROXY").is_empty() || !entries.contains(&"") {
        return;
    }
    let Ok(program) = env::current_exe() else {
        return;
    };

    let entries: Vec<_> = entries
        .into_iter()
        .filter(|entry| !entry.is_empty())
        .collect();
    // This returns only if it fails, and kube's error then names the variable.
    let _ = Command::new(program)
        .args(env::args_os().skip(1))
        .env("NO_PROXY", entries.join(","))
        .env_remove("no_proxy")
        .exec();
}

/// The variable's value under its upper-case name, or else under its lower-case one.
fn variable(name: &str) -> String {
    let values = [env::var(name), env::var(name.to_lowercase())];
    values
        .into_iter()
        .flatten()
        .find(|value| !value.is_empty())
        .unwrap_or_default()
}

fn choose(server: &Uri, https_proxy: &str, no_proxy: &str) -> Result<Option<Uri>> {
    if https_proxy.is_empty() || server.scheme_str() != Some("https") || is_loopback(server) {
        return Ok(None);
    }
    if is_exempt(server, no_proxy) {
        return Ok(None);
    }

    let scheme = if https_proxy.contains("://") {
        ""
    } else {
        "http://"
    };
    // The error leaves out the value, which may hold a password.
    let proxy = format!("{scheme}{https_proxy}").parse();
    proxy
        .map(Some)
        .context("invalid HTTPS_PROXY; write it like http://proxy.example.com:3128")
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost"
        || host
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback())
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    // The matcher knows neither ports nor wildcards, so they are resolved here.
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let mut hosts = Vec::new();
    for entry in no_proxy.split(',').map(str::trim) {
        if entry == "*" {
            return true;
        }
        let host = entry.strip_suffix(&port).unwrap_or(entry);
        hosts.push(host.trim_start_matches('*').trim_matches(['[', ']']));
    }

    let matcher = Matcher::builder()
        .all("http://proxy")
        .no(hosts.join(","))
        .build();
    matcher.intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proxy_is_chosen_as_kubectl_chooses_it() {
        for (server, no_proxy, is_proxied) in [
            ("https://api.example.com", "", true),
            ("https://api.example.com", "example.com", false),
            ("https://api.example.com", "other.org, *.example.com", false),
            ("https://api.example.com", "ample.com", true),
            (
                "https://api.example.com:6443",
                "api.example.com:6443",
                false,
            ),
            ("https://api.example.com:6443", "api.example.com:443", true),
            ("https://10.1.2.3:6443", "10.0.0.0/8", false),
            ("https://10.1.2.3:6443", "*", false),
            ("https://[fd00::1]:6443", "[fd00::1]:6443", false),
            ("https://127.0.0.1:6443", "", false),
            ("https://[::1]:6443", "", false),
            ("https://localhost:6443", "", false),
            ("http://prometheus.monitoring", "", false),
        ] {
            let proxy = choose(&server.parse().unwrap(), "proxy:3128", no_proxy).unwrap();
            let expected = is_proxied.then(|| Uri::from_static("http://proxy:3128"));
            assert_eq!(proxy, expected, "{server} with NO_PROXY={no_proxy}");
        }
    }
}
