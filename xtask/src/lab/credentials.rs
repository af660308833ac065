//! Keys, certificates and kubeconfigs, made anew for each lab.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::Guest;
use super::network::GATEWAY;
use crate::files;
use crate::run::Run;

/// Fills `dir` with `NAME.key`, `NAME.crt` and `NAME.kubeconfig` for each party, and an SSH key.
/// Each kubelet's lie in a folder with its node's name.
pub(super) fn create(dir: &Path, guests: impl Iterator<Item = Guest>) -> Result<()> {
    files::create_dir(dir)?;
    certificate(dir, "ca", "/CN=plimsoll-lab").read()?;
    let issue = |folder: &Path, name: &str, subject: &str, address: &str, server: &str| {
        let names = format!("IP:127.0.0.1,IP:{address},DNS:kubernetes.default.svc");
        files::write(
            &folder.join(format!("{name}.kubeconfig")),
            kubeconfig(name, server),
        )?;
        certificate(folder, name, subject)
            .arg("-CA")
            .arg(dir.join("ca.crt"))
            .arg("-CAkey")
            .arg(dir.join("ca.key"))
            .args(["-addext", "basicConstraints=critical,CA:FALSE"])
            .args(["-addext", &format!("subjectAltName={names}")])
            .read()
    };
    for (name, subject) in [
        ("apiserver", "/CN=kube-apiserver"),
        ("admin", "/O=system:masters/CN=admin"),
        ("kube-scheduler", "/CN=system:kube-scheduler"),
        (
            "kube-controller-manager",
            "/CN=system:kube-controller-manager",
        ),
    ] {
        issue(dir, name, subject, GATEWAY, "127.0.0.1")?;
    }

    let mut guests = guests.peekable();
    if guests.peek().is_none() {
        return Ok(());
    }
    for guest in guests {
        let subject = format!("/O=system:nodes/CN=system:node:{}", guest.name());
        issue(
            &dir.join(guest.name()),
            "kubelet",
            &subject,
            &guest.address(),
            GATEWAY,
        )?;
    }
    let ssh_key = ["-q", "-t", "ed25519", "-N", "", "-f", "ssh"];
    Command::new("ssh-keygen")
        .args(ssh_key)
        .current_dir(dir)
        .read()
        .map(drop)
}

fn certificate(dir: &Path, name: &str, subject: &str) -> Command {
    let mut command = Command::new("openssl");
    command
        .args(["req", "-x509", "-noenc", "-days", "365", "-subj", subject])
        .args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"])
        .args([
            "-keyout",
            &format!("{name}.key"),
            "-out",
            &format!("{name}.crt"),
        ])
        .current_dir(dir);
    command
}

/// Its paths are relative to itself, so that it also works when copied into the guest.
fn kubeconfig(user: &str, server: &str) -> String {
    let cluster =
        json!({ "server": format!("https://{server}"), "certificate-authority": "ca.crt" });
    let identity =
        json!({ "client-certificate": format!("{user}.crt"), "client-key": format!("{user}.key") });
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": "lab", "cluster": cluster }],
        "users": [{ "name": user, "user": identity }],
        "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": user } }],
        "current-context": "lab",
    });
    format!("{config:#}")
}
