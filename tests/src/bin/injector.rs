//! `injector`, a mutating webhook that stands in for a sidecar injector or a VerticalPodAutoscaler.
//!
//! `injector NAME` prints its MutatingWebhookConfiguration on one line, and then serves on
//! loopback. It answers each pod with the JSON patch in the pod's annotation `example.com/NAME`.
//! Tests start it through the library's `Injector`.

use std::{
    env,
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use rcgen::{CertifiedKey, KeyPair};
use serde_json::{Value, json};
use tokio_rustls::rustls::{
    ServerConfig, ServerConnection, StreamOwned, crypto::ring, pki_types::PrivatePkcs8KeyDer,
};

type TlsStream = StreamOwned<ServerConnection, TcpStream>;

fn main() -> Result<()> {
    let name = env::args().nth(1).context("usage: injector NAME")?;
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
    let tls = Arc::new(tls_config(&identity)?);

    let listener = TcpListener::bind("127.0.0.1:0")?;
    let configuration = webhook_configuration(&name, listener.local_addr()?, identity.cert.pem());
    println!("{configuration}");

    for connection in listener.incoming() {
        let stream = StreamOwned::new(ServerConnection::new(tls.clone())?, connection?);
        let annotation = format!("example.com/{name}");
        thread::spawn(move || serve_one_request(stream, &annotation));
    }
    Ok(())
}

fn tls_config(identity: &CertifiedKey<KeyPair>) -> Result<ServerConfig> {
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());

    #[expect(deprecated, reason = "ring is the provider that the agent links")]
    let config = ServerConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key.into())?;
    Ok(config)
}

/// Returns the object that has the API server send every new pod to `address`.
fn webhook_configuration(name: &str, address: SocketAddr, certificate_pem: String) -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": name},
        "webhooks": [{
            "name": format!("{name}.example.com"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
            "clientConfig": {
                "url": format!("https://{address}/"),
                "caBundle": ByteString(certificate_pem.into_bytes()),
            },
            "rules": [{
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "operations": ["CREATE"],
                "resources": ["pods"],
            }],
        }],
    })
}

fn serve_one_request(mut stream: TlsStream, annotation: &str) -> Result<()> {
    let review = read_json_body(&mut stream)?;
    let body = answer_review(&review, annotation).to_string();

    let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close";
    write!(
        stream,
        "{head}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )?;
    stream.flush()?;
    Ok(())
}

/// Reads one HTTP request, and returns its body.
fn read_json_body(stream: &mut TlsStream) -> Result<Value> {
    let mut reader = BufReader::new(stream);

    let mut content_length = 0;
    for line in reader.by_ref().lines() {
        let header = line?.to_ascii_lowercase();
        if header.is_empty() {
            break;
        }
        if let Some(value) = header.strip_prefix("content-length: ") {
            content_length = value.parse()?;
        }
    }

    Ok(serde_json::from_reader(reader.take(content_length))?)
}

/// Returns an AdmissionReview that allows the pod, with the patch from its `annotation`, if any.
fn answer_review(review: &Value, annotation: &str) -> Value {
    let request = &review["request"];

    let mut response = json!({"uid": request["uid"], "allowed": true});
    if let Some(patch) = request["object"]["metadata"]["annotations"][annotation].as_str() {
        response["patchType"] = "JSONPatch".into();
        response["patch"] = json!(ByteString(patch.into()));
    }

    json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response})
}
