//! The commands behind a proxy, which the test runs on loopback.

use std::{
    io::{BufRead, BufReader, Read},
    net::{TcpListener, TcpStream},
    process::{Command, Stdio},
    thread::sleep,
    time::Duration,
};

use anyhow::{Result, bail};
use serde_json::{Value, json};

/// A name that never resolves, so that only a proxy can be asked for it.
const SERVER: &str = "https://cluster.invalid:6443";
const CONNECT: &str = "CONNECT cluster.invalid:6443 HTTP/1.1\r\n";

/// Runs a command against `cluster`, and returns the first connection that it makes to `listener`.
fn first_connection(
    listener: &TcpListener,
    mut cluster: Value,
    environment: &[(&str, &str)],
) -> Result<TcpStream> {
    cluster["insecure-skip-tls-verify"] = true.into();
    let config = json!({
        "clusters": [{"name": "test", "cluster": cluster}],
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "current-context": "test",
    });
    let kubeconfig = tempfile::NamedTempFile::new()?;
    std::fs::write(&kubeconfig, config.to_string())?;

    let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    command
        .arg("status")
        .env_clear()
        .env("KUBECONFIG", kubeconfig.path());
    let mut child = command
        .envs(environment.iter().copied())
        .stderr(Stdio::piped())
        .spawn()?;

    listener.set_nonblocking(true)?;
    while child.try_wait()?.is_none() {
        if let Ok((stream, _)) = listener.accept() {
            // Its first bytes must have come before it is ended.
            stream.peek(&mut [0])?;
            child.kill()?;
            child.wait()?;
            return Ok(stream);
        }
        sleep(Duration::from_millis(20));
    }
    bail!(
        "no connection came: {}",
        String::from_utf8(child.wait_with_output()?.stderr)?
    )
}

fn first_line(stream: TcpStream) -> Result<String> {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line)?;
    Ok(line)
}

fn first_byte(mut stream: TcpStream) -> Result<u8> {
    let mut byte = [0];
    stream.read_exact(&mut byte)?;
    Ok(byte[0])
}

#[test]
fn https_proxy_is_used_even_with_no_scheme_and_an_empty_entry_in_no_proxy() -> Result<()> {
    for (variable, scheme, no_proxy) in [
        ("HTTPS_PROXY", "http://", ("NO_PROXY", "other.invalid")),
        ("https_proxy", "", ("no_proxy", ",other.invalid,")),
    ] {
        let proxy = TcpListener::bind("127.0.0.1:0")?;
        let url = format!("{scheme}{}", proxy.local_addr()?);
        let environment = [(variable, url.as_str()), no_proxy];

        let stream = first_connection(&proxy, json!({"server": SERVER}), &environment)?;
        assert_eq!(first_line(stream)?, CONNECT);
    }
    Ok(())
}

#[test]
fn the_kubeconfigs_proxy_is_used_whatever_no_proxy_says() -> Result<()> {
    const SOCKS_VERSION: u8 = 5;
    let through = |scheme: &str| {
        let proxy = TcpListener::bind("127.0.0.1:0")?;
        let address = proxy.local_addr()?;
        let cluster = json!({"server": SERVER, "proxy-url": format!("{scheme}://{address}")});
        first_connection(&proxy, cluster, &[("NO_PROXY", "cluster.invalid")])
    };

    assert_eq!(first_line(through("http")?)?, CONNECT);
    assert_eq!(first_byte(through("socks5")?)?, SOCKS_VERSION);
    Ok(())
}

#[test]
fn a_cluster_on_loopback_is_reached_directly() -> Result<()> {
    const TLS_HANDSHAKE: u8 = 22;
    let server = TcpListener::bind("127.0.0.1:0")?;
    let address = server.local_addr()?;

    // The same listener stands for the proxy, so the first byte tells which was meant.
    let cluster = json!({"server": format!("https://{address}")});
    let stream = first_connection(
        &server,
        cluster,
        &[("HTTPS_PROXY", &format!("http://{address}"))],
    )?;
    assert_eq!(first_byte(stream)?, TLS_HANDSHAKE);
    Ok(())
}
