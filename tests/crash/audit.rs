//! Reads a recovered broker's state, for the ledger to judge.

use anyhow::ensure;
use fastrand::Rng;

use crate::ledger::{Definition, Found, Id, SharedLedger, Violation};
use crate::support::{Client, Context, Message, Received, Result, eventually};
use crate::topology::{ROUTES, resting_queues};
use crate::workload::publish;

/// Empties every queue into `found`, and fails if a promise was broken.
pub async fn audit(
    client: &Client,
    ledger: &SharedLedger,
    found: &mut Found,
    rng: &mut Rng,
) -> Result<()> {
    found.definitions.clear();
    let definitions = ledger.lock().answered_definitions();
    for (name, kind) in definitions {
        if exists(client, &name, kind).await? {
            found.definitions.insert((name, kind));
        }
    }

    // Once these have arrived, nothing older is still on its way along a route that keeps order.
    for route in &ROUTES {
        let answered = publish(client, route, ledger, rng).await?;
        ensure!(answered > 0, "route {} accepts nothing", route.name);
    }
    let mut violations = Vec::new();
    let waited = eventually("delayed and expiring messages", async || {
        empty_queues(client, found).await?;
        violations = ledger.lock().check(found);
        let may_yet_arrive = |violation: &Violation| matches!(violation, Violation::Lost(..));
        Ok((violations.is_empty() || !violations.iter().all(may_yet_arrive)).then_some(()))
    })
    .await;
    // Messages that were still on their way must not hide the cause.
    violations.sort_by_key(|violation| matches!(violation, Violation::Lost(..)));
    let verdict = || {
        format!(
            "{} violations: {:?}",
            violations.len(),
            &violations[..violations.len().min(20)]
        )
    };
    waited.with_context(verdict)?;
    ensure!(violations.is_empty(), verdict());
    eprintln!(
        "audited {} messages and {} definitions",
        found.messages.len(),
        found.definitions.len()
    );
    Ok(())
}

async fn exists(client: &Client, name: &str, kind: Definition) -> Result<bool> {
    match kind {
        Definition::Queue => client.queue_exists(name).await,
        Definition::Exchange => client.exchange_exists(name).await,
        Definition::Binding => {
            let probe = Message::via(name, name, "probe").transient();
            Ok(client.exchange_exists(name).await? && client.routes(probe).await?)
        }
    }
}

async fn empty_queues(client: &Client, found: &mut Found) -> Result<()> {
    for queue in resting_queues() {
        for delivery in client.take_ready(queue).await? {
            found.messages.push((queue, Id::parse(&delivery.label()?)?));
        }
    }
    Ok(())
}
