//! Polls for the pods that the scheduler has nominated for a node.
//!
//! A nominated pod waits for the pods that it has preempted to end, and will then need their share
//! of the node. A watch of such pods would have the API server match every pending pod against
//! every agent. So an agent asks only at its start, after a preemption on its own node, and while
//! any pod is nominated.

use std::time::Duration;

use kube::Client;
use plimsoll_core::model::Resources;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::{
    failures::{ApiFailureLog, with_timeout},
    pods::{list_cached_pods, sum_requests},
    selectors::nominated_for,
};

const POLL_INTERVAL: Duration = Duration::from_secs(3);
/// How long after a preemption its nomination may still appear.
const NOMINATION_DELAY: Duration = Duration::from_secs(15);

/// Returns a channel with the sum of the nominated pods' requests, which holds `None` until the
/// first answer. The caller signals each preemption on the node through `preemptions`.
pub fn poll_nominated_requests(
    client: Client,
    node: &str,
    preemptions: watch::Receiver<()>,
) -> watch::Receiver<Option<Resources>> {
    let (sender, receiver) = watch::channel(None);
    tokio::spawn(poll(client, nominated_for(node), preemptions, sender));
    receiver
}

async fn poll(
    client: Client,
    selector: String,
    mut preemptions: watch::Receiver<()>,
    requests: watch::Sender<Option<Resources>>,
) {
    let mut failure_log = ApiFailureLog::default();
    let mut poll_until = Instant::now();

    loop {
        let result = with_timeout(async { Ok(list_cached_pods(&client, &selector).await?) }).await;
        let nominated = failure_log.report("list nominated pods", result);

        if let Some(pods) = &nominated {
            let sum = sum_requests(pods);
            requests.send_if_modified(|known| known.replace(sum) != Some(sum));
        }

        let none_is_nominated = nominated.is_some_and(|pods| pods.is_empty());
        if none_is_nominated && Instant::now() >= poll_until {
            if preemptions.changed().await.is_err() {
                return;
            }
            poll_until = Instant::now() + NOMINATION_DELAY;
        } else {
            sleep(POLL_INTERVAL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    };

    use plimsoll_core::model::Millicores;
    use serde_json::json;

    use super::*;
    use crate::mock_api::{MockReply, MockServer};

    #[tokio::test(start_paused = true)]
    async fn the_api_server_is_asked_only_after_a_preemption_and_while_a_pod_is_nominated() {
        let nominated_pods = Arc::new(AtomicUsize::new(0));
        let listed_pods = Arc::clone(&nominated_pods);
        let server = MockServer::new(move |request| {
            assert!(request.line().contains("resourceVersion=0"));
            let container = json!({"name": "a", "resources": {"requests": {"cpu": "1"}}});
            let pod = json!({"spec": {"containers": [container]}});
            MockReply::list(&vec![pod; listed_pods.load(SeqCst)])
        });
        let (signal_preemption, preemptions) = watch::channel(());
        let requests = poll_nominated_requests(server.client.clone(), "a", preemptions);

        let nominated_cpu = || requests.borrow().unwrap().cpu;
        let lists_in_next = async |seconds| {
            sleep(Duration::from_secs(seconds)).await;
            server.take_requests().len()
        };

        assert_eq!(lists_in_next(600).await, 1);
        assert_eq!(nominated_cpu(), Millicores(0));

        signal_preemption.send_replace(());
        assert_eq!(lists_in_next(5).await, 2);
        assert_eq!(nominated_cpu(), Millicores(0));

        nominated_pods.store(2, SeqCst);
        assert_eq!(lists_in_next(60).await, 20);
        assert_eq!(nominated_cpu(), Millicores(2000));

        nominated_pods.store(0, SeqCst);
        assert_eq!(lists_in_next(600).await, 1);
        assert_eq!(nominated_cpu(), Millicores(0));
    }
}
