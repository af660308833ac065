//! A mutating webhook that stands in for a sidecar injector or a VerticalPodAutoscaler.
//!
//! `injector NAME` prints its configuration, and serves on loopback. It answers each pod with the
//! JSON patch in the pod's annotation `example.com/NAME`.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio_rustls::rustls::{
    ServerConfig, ServerConnection, StreamOwned, crypto::ring, pki_types::PrivatePkcs8KeyDer,
};

fn main() -> Result<()> {
    let name = std::env::args().nth(1).context("usage: injector NAME")?;
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
    let key = PrivatePkcs8KeyDer::from(issued.signing_key.serialize_der());
    #[expect(deprecated, reason = "ring is the provider that the agent links")]
    let tls = ServerConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![issued.cert.der().clone()], key.into())?;
    let tls = Arc::new(tls);

    let listener = TcpListener::bind("127.0.0.1:0")?;
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": name},
        "webhooks": [{
            "name": format!("{name}.example.com"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
            "clientConfig": {
                "url": format!("https://{}/", listener.local_addr()?),
                "caBundle": ByteString(issued.cert.pem().into_bytes()),
            },
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        }],
    });
    println!("{configuration}");

    for stream in listener.incoming() {
        let stream = StreamOwned::new(ServerConnection::new(tls.clone())?, stream?);
        let annotation = format!("example.com/{name}");
        thread::spawn(move || answer(stream, &annotation));
    }
    Ok(())
}

fn answer(stream: StreamOwned<ServerConnection, TcpStream>, annotation: &str) -> Result<()> {
    let mut stream = BufReader::new(stream);
    let mut length = 0;
    for line in stream.by_ref().lines() {
        let line = line?.to_ascii_lowercase();
        if line.is_empty() {
            break;
        } else if let Some(value) = line.strip_prefix("content-length: ") {
            length = value.parse()?;
        }
    }
    let review: Value = serde_json::from_reader(stream.by_ref().take(length))?;

    let request = &review["request"];
    let mut response = json!({"uid": request["uid"], "allowed": true});
    if let Some(patch) = request["object"]["metadata"]["annotations"][annotation].as_str() {
        response["patchType"] = "JSONPatch".into();
        response["patch"] = json!(ByteString(patch.into()));
    }

    let body =
        json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response})
            .to_string();
    let headers = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close";
    write!(
        stream.get_mut(),
        "{headers}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )?;
    Ok(stream.get_mut().flush()?)
}
