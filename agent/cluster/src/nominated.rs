//! The pods that wait for room which the scheduler has freed on a node.
//!
//! A watch of them would have the API server match every pending pod against every agent. So an
//! agent asks only at its start, after a preemption on its own node, and while any pod waits.

use std::time::Duration;

use kube::Client;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{FailureLog, cached_pods, nominated_for, with_timeout};
use plimsoll_core::model::{Pod, Resources};

const POLL: Duration = Duration::from_secs(3);
/// How long after a preemption its nomination may yet show.
const PATIENCE: Duration = Duration::from_secs(15);

/// What they request; absent until the first answer. `preempted` rings for each preemption.
pub fn nominated_requests(
    client: Client,
    node: &str,
    mut preempted: watch::Receiver<()>,
) -> watch::Receiver<Option<Resources>> {
    let ((sum, requests), selector) = (watch::channel(None), nominated_for(node));
    tokio::spawn(async move {
        let (mut failure_log, mut until) = (FailureLog::default(), Instant::now());
        loop {
            let listed = with_timeout(async { Ok(cached_pods(&client, &selector).await?) }).await;
            let found = failure_log.report("list nominated pods", listed);
            if let Some(pods) = &found {
                let requests = pods
                    .iter()
                    .filter_map(Pod::from_api)
                    .map(|pod| pod.requests)
                    .sum();
                sum.send_if_modified(|known| known.replace(requests) != Some(requests));
            }
            if found.is_none_or(|pods| !pods.is_empty()) || Instant::now() < until {
                sleep(POLL).await;
            } else if preempted.changed().await.is_ok() {
                until = Instant::now() + PATIENCE;
            } else {
                return;
            }
        }
    });
    requests
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    };

    use hyper::{Request, Response};
    use kube::client::Body;
    use serde_json::json;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_asks_only_after_a_preemption_and_while_a_pod_waits() {
        let (asked, waiting) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let (count, pods) = (asked.clone(), waiting.clone());
        let server = tower::service_fn(move |request: Request<Body>| {
            assert!(request.uri().to_string().contains("resourceVersion=0"));
            count.fetch_add(1, SeqCst);
            let pod = json!({"spec": {"containers": [{"name": "a", "resources": {"requests": {"cpu": "1"}}}]}});
            let list = json!({"metadata": {}, "items": vec![pod; pods.load(SeqCst)]});
            std::future::ready(Response::builder().body(Body::from(list.to_string().into_bytes())))
        });
        let (ring, preempted) = watch::channel(());
        let requests = nominated_requests(Client::new(server, "default"), "a", preempted);
        let after = async |seconds| {
            sleep(Duration::from_secs(seconds)).await;
            (requests.borrow().unwrap().cpu.0, asked.swap(0, SeqCst))
        };
        assert_eq!(after(600).await, (0, 1));
        ring.send_replace(());
        assert_eq!(after(5).await, (0, 2));
        waiting.store(2, SeqCst);
        assert_eq!(after(60).await, (2000, 20));
        waiting.store(0, SeqCst);
        assert_eq!(after(600).await, (0, 1));
    }
}
