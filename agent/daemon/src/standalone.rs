//! With no cluster: the machine is the node, and files hold the policy.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use procfs::{Current, Meminfo};

use super::{Options, links::Outer};
use plimsoll_core::{
    decide::{PodList, Rules, View},
    model::{Bytes, Millicores, Node, NodeSize, Resources},
    policy::Kind,
};
use plimsoll_policy::{Document, OBSERVE_ANNOTATION, PolicySet, Target, files};

const RELOAD: Duration = Duration::from_secs(1);
const SETTLE: Duration = Duration::from_millis(200);

pub(crate) fn start(options: &Options, mut outer: Outer) -> Result<()> {
    let paths = options.files.clone();
    let mut stamp = stamps(&paths);
    let mut loaded = Loaded {
        set: PolicySet::new(options.settings.clone()),
        policies: Vec::new(),
    };
    let rules = loaded.load(&paths)?;
    ensure!(rules.errors.is_empty(), "{}", rules.errors.join("\n"));
    let mut view = View {
        node: machine()?,
        pods: PodList::FromCgroups,
        rules,
        ..View::default()
    };
    outer.control.show(view.clone());

    // Standard input can be read only once.
    let reloads = !paths.iter().any(|path| path == Path::new("-"));
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(RELOAD).await;
            if reloads && std::mem::replace(&mut stamp, stamps(&paths)) != stamp {
                // A file caught half written could read as a smaller policy, or as none.
                loop {
                    tokio::time::sleep(SETTLE).await;
                    if std::mem::replace(&mut stamp, stamps(&paths)) == stamp {
                        break;
                    }
                }
                match loaded.load(&paths) {
                    Ok(rules) => view.rules = rules,
                    Err(error) => {
                        view.rules.errors = format!("{error:#}").lines().map(Into::into).collect()
                    }
                }
            }
            if let Some(intended) = &*outer.intents.borrow_and_update() {
                intended.intent.apply_to(&mut view.node);
            }
            outer.control.show(view.clone());
        }
    });
    Ok(())
}

struct Loaded {
    set: PolicySet,
    policies: Vec<Document>,
}

impl Loaded {
    /// Fails, and changes nothing, where a policy seems to have been lost by a slip.
    fn load(&mut self, paths: &[PathBuf]) -> Result<Rules> {
        let documents = files::read(paths)?;
        let (policies, others): (Vec<_>, Vec<_>) = documents
            .into_iter()
            .partition(|document| Kind::of(&document.value).is_some());
        let misspelt = others
            .iter()
            .filter_map(Document::skip_reason)
            .filter(|it| it.is_error);
        let mut errors: Vec<_> = misspelt.map(|it| it.message).collect();
        if errors.is_empty() {
            errors.extend(
                self.policies
                    .iter()
                    .filter_map(|it| slip(it, &policies, &others)),
            );
        }
        ensure!(errors.is_empty(), "{}", errors.join("\n"));
        self.set.load(&policies);
        self.policies = policies;
        Ok(self
            .set
            .rules_for(&Target::Standalone, jiff::Timestamp::now()))
    }
}

/// Why it does not look meant that this earlier policy is gone. Deleting its file is meant, and so
/// is taking it out of a file that holds others.
fn slip(before: &Document, policies: &[Document], others: &[Document]) -> Option<String> {
    let same_name =
        |it: &&Document| it.value["metadata"]["name"] == before.value["metadata"]["name"];
    let same_file = |it: &&Document| it.origin == before.origin;
    if policies
        .iter()
        .filter(same_name)
        .any(|it| it.value["kind"] == before.value["kind"])
    {
        return None;
    } else if let Some(misspelt) = others.iter().filter(same_file).find(same_name) {
        let kind = Kind::of(&before.value)?;
        return Some(format!(
            "{}: kind: is no policy's; write {kind}",
            misspelt.name()
        ));
    }
    (Path::new(&before.origin).exists() && !policies.iter().any(|it| same_file(&it))).then(|| {
        format!(
            "{}: the file holds no policy now, so this one stays in force; to end it, annotate it \
             with {OBSERVE_ANNOTATION}: \"true\"",
            before.name()
        )
    })
}

/// Changes whenever one of the files does, or anything in one of the folders.
fn stamps(paths: &[PathBuf]) -> Vec<(u64, u64, i64, i64)> {
    let inside = paths
        .iter()
        .flat_map(fs::read_dir)
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let all = paths.iter().cloned().chain(inside).flat_map(fs::metadata);
    all.map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
        .collect()
}

fn machine() -> Result<Node> {
    let cpus =
        aya::util::online_cpus().map_err(|(path, error)| anyhow::anyhow!("{path}: {error}"))?;
    let memory = Meminfo::current()
        .context("cannot read /proc/meminfo")?
        .mem_total;
    let all = Resources {
        cpu: Millicores(1000 * cpus.len() as u64),
        memory: Bytes(memory),
    };
    let real = NodeSize {
        capacity: all,
        allocatable: all,
    };
    Ok(Node {
        name: "standalone".into(),
        real,
        status: real,
        ..Node::default()
    })
}
