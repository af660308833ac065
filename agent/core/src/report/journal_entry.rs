//! The format of one line of the journal, the agent's log of its decisions.
//!
//! The same JSON is stored in the state folder and served at `/journal`. Entries of earlier
//! releases come from both, so they are brought up to date as they are deserialized.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::decide::{Event, EventReason};

const FORMAT_VERSION: u32 = 1;

/// A line of the journal: a decision, and when it was made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredEntry")]
pub struct JournalEntry {
    version: u32,
    pub time: Timestamp,
    #[serde(flatten)]
    pub note: Event,
    /// The pod that the Event is attached to, as `namespace/name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
}

impl JournalEntry {
    /// Makes an entry that is attached to no pod.
    pub fn new(time: Timestamp, note: Event) -> Self {
        Self {
            version: FORMAT_VERSION,
            time,
            note,
            pod: None,
        }
    }
}

/// A journal entry as any release has written it.
#[derive(Deserialize)]
struct StoredEntry {
    version: u32,
    time: Timestamp,
    #[serde(flatten)]
    event: Event,
    pod: Option<String>,
}

impl From<StoredEntry> for JournalEntry {
    fn from(stored: StoredEntry) -> Self {
        Self {
            version: stored.version,
            time: stored.time,
            pod: stored.pod.or_else(|| legacy_evicted_pod(&stored.event)),
            note: stored.event,
        }
    }
}

/// Recovers the pod of a real eviction that a release without the `pod` field recorded. Those
/// releases all worded it as "evicted NAMESPACE/NAME, which used ...".
fn legacy_evicted_pod(event: &Event) -> Option<String> {
    if event.reason != EventReason::Evict || event.observed {
        return None;
    }

    let (pod, _) = event.message.strip_prefix("evicted ")?.split_once(',')?;
    Some(pod.to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn legacy_eviction() -> Value {
        json!({
            "version": 1,
            "time": "2026-12-27T05:39:59Z",
            "action": "Evict",
            "message": "evicted default/busy, which used cpu 166m: cpu use is 828m, 41% of 2000m",
            "policy": null,
            "observed": false,
        })
    }

    fn pod_of(line: Value) -> Option<String> {
        serde_json::from_value::<JournalEntry>(line).unwrap().pod
    }

    #[test]
    fn a_real_eviction_of_an_earlier_release_gets_its_pod() {
        assert_eq!(pod_of(legacy_eviction()).as_deref(), Some("default/busy"));
    }

    #[test]
    fn other_entries_of_an_earlier_release_get_no_pod() {
        let mut observed = legacy_eviction();
        observed["observed"] = true.into();
        let mut failed = legacy_eviction();
        failed["action"] = "EvictionFailed".into();

        assert_eq!(pod_of(observed), None);
        assert_eq!(pod_of(failed), None);
    }

    #[test]
    fn a_stored_pod_is_kept_whatever_the_message_says() {
        let mut entry: JournalEntry = serde_json::from_value(legacy_eviction()).unwrap();
        entry.pod = Some("shop/web".into());

        assert_eq!(pod_of(json!(entry)).as_deref(), Some("shop/web"));
    }
}
