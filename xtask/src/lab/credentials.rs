//! The keys, certificates and kubeconfigs of a lab, made anew for each one.
//!
//! One certificate authority signs everything. Each certificate serves for both a client and a
//! server.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::guest::Guest;
use super::network::GATEWAY;
use crate::files;
use crate::run::Run;

/// The file name and the certificate's subject of each identity that is used on the host.
const HOST_IDENTITIES: [(&str, &str); 4] = [
    ("apiserver", "/CN=kube-apiserver"),
    ("admin", "/O=system:masters/CN=admin"),
    ("kube-scheduler", "/CN=system:kube-scheduler"),
    (
        "kube-controller-manager",
        "/CN=system:kube-controller-manager",
    ),
];

/// A component or a user that gets a key, a certificate and a kubeconfig.
struct Identity<'a> {
    /// The folder of the three files.
    dir: &'a Path,
    /// The files are `NAME.key`, `NAME.crt` and `NAME.kubeconfig`.
    name: &'a str,
    /// The certificate's subject. Kubernetes takes `CN` for the user and `O` for the group.
    subject: &'a str,
    /// The address at which others reach the component.
    own_address: &'a str,
    /// The address at which the component reaches the API server.
    api_server_address: &'a str,
}

/// Fills `pki_dir` with the certificate authority and the files of each identity. Each kubelet's
/// files lie in a folder with its node's name. If there are guests, an SSH key is added.
pub(super) fn create(pki_dir: &Path, guests: &[Guest]) -> Result<()> {
    files::create_dir(pki_dir)?;
    new_certificate_command(pki_dir, "ca", "/CN=plimsoll-lab").run_quietly()?;

    for (name, subject) in HOST_IDENTITIES {
        let identity = Identity {
            dir: pki_dir,
            name,
            subject,
            own_address: GATEWAY,
            api_server_address: "127.0.0.1",
        };
        identity.issue(pki_dir)?;
    }

    for guest in guests {
        let node = guest.name();
        let kubelet = Identity {
            dir: &pki_dir.join(&node),
            name: "kubelet",
            subject: &format!("/O=system:nodes/CN=system:node:{node}"),
            own_address: &guest.address(),
            api_server_address: GATEWAY,
        };
        kubelet.issue(pki_dir)?;
    }

    if !guests.is_empty() {
        Command::new("ssh-keygen")
            .args(["-q", "-t", "ed25519", "-N", "", "-f", "ssh"])
            .current_dir(pki_dir)
            .run_quietly()?;
    }
    Ok(())
}

impl Identity<'_> {
    /// Writes the three files. The certificate is signed by the authority in `ca_dir`.
    fn issue(&self, ca_dir: &Path) -> Result<()> {
        // This also creates the folder, in which OpenSSL then runs.
        let kubeconfig_path = self.dir.join(format!("{}.kubeconfig", self.name));
        files::write(&kubeconfig_path, self.kubeconfig())?;

        let alternative_names = format!(
            "subjectAltName=IP:127.0.0.1,IP:{},DNS:kubernetes.default.svc",
            self.own_address
        );
        new_certificate_command(self.dir, self.name, self.subject)
            .arg("-CA")
            .arg(ca_dir.join("ca.crt"))
            .arg("-CAkey")
            .arg(ca_dir.join("ca.key"))
            .args(["-addext", "basicConstraints=critical,CA:FALSE"])
            .args(["-addext", &alternative_names])
            .run_quietly()
    }

    /// Returns a kubeconfig whose paths are relative, so that it also works when copied into a
    /// guest.
    fn kubeconfig(&self) -> String {
        let user = self.name;
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{
                "name": "lab",
                "cluster": {
                    "server": format!("https://{}", self.api_server_address),
                    "certificate-authority": "ca.crt",
                },
            }],
            "users": [{
                "name": user,
                "user": {
                    "client-certificate": format!("{user}.crt"),
                    "client-key": format!("{user}.key"),
                },
            }],
            "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": user } }],
            "current-context": "lab",
        });
        format!("{config:#}")
    }
}

/// Returns a command that writes `NAME.key` and `NAME.crt` into `dir`. The certificate is
/// self-signed unless the caller adds `-CA`.
fn new_certificate_command(dir: &Path, name: &str, subject: &str) -> Command {
    let mut openssl = Command::new("openssl");
    openssl
        .args(["req", "-x509", "-noenc", "-days", "365", "-subj", subject])
        .args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"])
        .args(["-keyout", &format!("{name}.key")])
        .args(["-out", &format!("{name}.crt")])
        .current_dir(dir);
    openssl
}
