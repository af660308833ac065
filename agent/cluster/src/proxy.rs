//! Chooses the HTTP proxy for a server as `kubectl` does.
//!
//! Kube's own choice differs in ways that strand a user: it proxies loopback, does not let a domain
//! in `NO_PROXY` cover its subdomains, and lets `NO_PROXY` override a kubeconfig's `proxy-url`.

use std::{env, net::IpAddr, os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result};
use hyper::Uri;
use hyper_util::client::proxy::matcher::Matcher;

const HTTPS_PORT: u16 = 443;
/// The characters around an IPv6 address in a URL.
const IPV6_BRACKETS: [char; 2] = ['[', ']'];

/// The proxy that `HTTPS_PROXY` and `NO_PROXY` give for this server.
pub(crate) fn from_environment(server: &Uri) -> Result<Option<Uri>> {
    choose(server, &variable("HTTPS_PROXY"), &variable("NO_PROXY"))
}

/// If `NO_PROXY` has an empty entry, replaces this process with one whose `NO_PROXY` has none.
///
/// `NO_PROXY=$NO_PROXY,host` leaves such an entry, and kube then refuses to load a kubeconfig.
/// Changing the environment in place would be unsafe.
pub fn restart_with_valid_no_proxy() {
    let no_proxy = variable("NO_PROXY");
    if no_proxy.is_empty() || variable("HTTPS_PROXY").is_empty() {
        return;
    }

    let mut entries: Vec<_> = no_proxy.split(',').map(str::trim).collect();
    if !entries.contains(&"") {
        return;
    }
    entries.retain(|entry| !entry.is_empty());

    let Ok(program) = env::current_exe() else {
        return;
    };
    // This returns only if it fails, and kube's error then names the variable.
    let _ = Command::new(program)
        .args(env::args_os().skip(1))
        .env("NO_PROXY", entries.join(","))
        .env_remove("no_proxy")
        .exec();
}

/// The value of an environment variable under its upper-case name, or else under its lower-case
/// one. A variable that is not set is empty.
fn variable(name: &str) -> String {
    match env::var(name) {
        Ok(value) if !value.is_empty() => value,
        _ => env::var(name.to_lowercase()).unwrap_or_default(),
    }
}

fn choose(server: &Uri, https_proxy: &str, no_proxy: &str) -> Result<Option<Uri>> {
    let is_direct = https_proxy.is_empty()
        || server.scheme_str() != Some("https")
        || is_loopback(server)
        || is_exempt(server, no_proxy);
    if is_direct {
        return Ok(None);
    }

    let url = if https_proxy.contains("://") {
        https_proxy.to_owned()
    } else {
        format!("http://{https_proxy}")
    };
    // The error leaves out the value, which may hold a password.
    let proxy = url
        .parse()
        .context("invalid HTTPS_PROXY; write it like http://proxy.example.com:3128")?;
    Ok(Some(proxy))
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default();
    let host = host.trim_matches(IPV6_BRACKETS);
    match host.parse::<IpAddr>() {
        Ok(address) => address.is_loopback(),
        Err(_) => host == "localhost",
    }
}

/// Whether an entry of `NO_PROXY` covers the server.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    // Hyper's matcher knows neither ports nor wildcards, so they are resolved here.
    let port_suffix = format!(":{}", server.port_u16().unwrap_or(HTTPS_PORT));
    let mut hosts = Vec::new();
    for entry in no_proxy.split(',').map(str::trim) {
        if entry == "*" {
            return true;
        }
        let host = entry.strip_suffix(&port_suffix).unwrap_or(entry);
        hosts.push(host.trim_start_matches('*').trim_matches(IPV6_BRACKETS));
    }

    // The matcher's proxy is a placeholder: all that counts is whether it would be used.
    let matcher = Matcher::builder()
        .all("http://proxy")
        .no(hosts.join(","))
        .build();
    matcher.intercept(server).is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy_for(server: &str, no_proxy: &str) -> Option<Uri> {
        choose(&server.parse().unwrap(), "proxy:3128", no_proxy).unwrap()
    }

    #[test]
    fn a_server_that_no_entry_covers_is_reached_through_the_proxy() {
        for (server, no_proxy) in [
            ("https://api.example.com", ""),
            ("https://api.example.com", "ample.com"),
            ("https://api.example.com:6443", "api.example.com:443"),
        ] {
            let expected = Some(Uri::from_static("http://proxy:3128"));
            let proxy = proxy_for(server, no_proxy);
            assert_eq!(proxy, expected, "{server} with NO_PROXY={no_proxy}");
        }
    }

    #[test]
    fn no_proxy_takes_domains_wildcards_ports_and_networks() {
        for (server, no_proxy) in [
            ("https://api.example.com", "example.com"),
            ("https://api.example.com", "other.org, *.example.com"),
            ("https://api.example.com:6443", "api.example.com:6443"),
            ("https://10.1.2.3:6443", "10.0.0.0/8"),
            ("https://10.1.2.3:6443", "*"),
            ("https://[fd00::1]:6443", "[fd00::1]:6443"),
        ] {
            let proxy = proxy_for(server, no_proxy);
            assert_eq!(proxy, None, "{server} with NO_PROXY={no_proxy}");
        }
    }

    #[test]
    fn loopback_and_plain_http_are_never_proxied() {
        for server in [
            "https://127.0.0.1:6443",
            "https://[::1]:6443",
            "https://localhost:6443",
            "http://prometheus.monitoring",
        ] {
            assert_eq!(proxy_for(server, ""), None, "{server}");
        }
    }
}
