//! One kind of failure at a time, always of node 0. Each test ends with the audit of its history.

use std::time::Duration;

use anyhow::ensure;
use fastrand::Rng;
use futures_util::{FutureExt, StreamExt};
use tokio::time::sleep;

use super::lab::Lab;
use super::network::Cut;
use crate::support::cluster::View;
use crate::support::{Context, Result, Sizes, eventually, numbers};

const SIZES: Sizes = Sizes::Custom {
    journal_file_size: 1 << 20,
    message_memory: 1 << 20,
};

/// Whatever `fault` does to node 0, the others keep their clients and their own leads.
fn under_load(fault: impl AsyncFnOnce(&mut Lab) -> Result<()> + Send) -> Result<()> {
    Lab::run(Rng::new(), SIZES, async |lab| {
        lab.start_load().await?;
        let before = lab.cluster.settle().await?;
        fault(lab).await?;
        lab.recover().await?;
        lab.await_confirms_through(0).await?;
        let after = lab.cluster.settle().await?;
        assert_nobody_unseated(&before, &after, &lab.cluster[0].name())?;
        lab.load.assert_no_drops_but_by(0)
    })
}

fn assert_nobody_unseated(before: &View, after: &View, but: &str) -> Result<()> {
    let (before, after) = (before.leads(), after.leads());
    let mut pairs = before.iter().zip(&after);
    let is_kept = pairs.all(|(then, now)| then == now || then.0 == Some(but));
    ensure!(is_kept, "the leads were {before:?} and are {after:?}");
    Ok(())
}

async fn await_service_without_node_0(lab: &mut Lab) -> Result<()> {
    for node in [1, 2] {
        lab.await_confirms_through(node).await?;
    }
    lab.load.await_answers(500).await
}

#[test]
fn the_others_carry_on_when_a_node_is_killed() -> Result<()> {
    under_load(async |lab| {
        lab.cluster[0].kill().await?;
        await_service_without_node_0(lab).await
    })
}

#[test]
fn a_paused_leader_is_replaced_and_does_no_harm_when_it_wakes() -> Result<()> {
    under_load(async |lab| {
        lab.cluster[0].pause()?;
        await_service_without_node_0(lab).await?;
        lab.cluster[0].resume()
    })
}

#[test]
fn a_leader_whose_disk_hangs_loses_the_lead_though_its_network_works() -> Result<()> {
    under_load(async |lab| {
        let _frozen = lab.disks[0].freeze()?;
        eventually("node 0 to be replaced", async || {
            let view = lab.cluster[1].view().await?;
            let leads = [1, 2].map(|node| view.groups_led_by(&lab.cluster[node].name()));
            Ok((leads[0] + leads[1] == view.groups.len()).then_some(()))
        })
        .await?;
        lab.cluster[0].await_readiness(false).await?;
        await_service_without_node_0(lab).await
    })
}

/// Returns with node 0 still cut off.
async fn shut_out(lab: &mut Lab, cut: Cut) -> Result<()> {
    let (minority, majority) = (&lab.cluster[0], &lab.cluster[1]);
    let (consumer, other) = (minority.client().await?, majority.client().await?);
    consumer.prefetch(1).await?;
    let (queues, mut inboxes) = (lab.queue_on_each_node().await?, Vec::new());
    for queue in &queues {
        other.fill(queue, 0..3).await?;
        let mut inbox = consumer.consume(queue).await?;
        inbox.next().await?;
        inboxes.push(inbox);
    }

    let standoff = lab.isolate(0, cut).await?;
    consumer.ack_up_to(3).await?;
    // What its consumers held is the majority's again.
    for queue in &queues {
        assert_eq!(other.drain_at(queue, 3).await?, numbers(0..3));
    }
    await_service_without_node_0(lab).await?;
    standoff.await_nacks().await?;
    for inbox in &mut inboxes {
        let next = inbox.0.next().now_or_never();
        let has_delivered = matches!(next, Some(Some(Ok(_))));
        ensure!(!has_delivered, "the minority delivered {next:?}");
    }
    ensure!(!lab.cluster[0].is_ready().await?);
    Ok(())
}

#[test]
fn a_node_that_is_cut_off_serves_nothing_and_rejoins() -> Result<()> {
    under_load(async |lab| shut_out(lab, Cut::Full).await)
}

#[test]
fn a_node_that_sends_but_hears_nothing_serves_nothing_and_rejoins() -> Result<()> {
    under_load(async |lab| shut_out(lab, Cut::Inbound).await)
}

/// `LEVERET_PARTITION_SECONDS=40` makes the partition last at least that long.
#[test]
fn a_switch_that_drops_packets_one_way_and_a_restart_lose_nothing_and_fill_no_disk() -> Result<()> {
    let seconds = std::env::var("LEVERET_PARTITION_SECONDS").map_or(Ok(0), |text| text.parse());
    let length = Duration::from_secs(seconds.context("LEVERET_PARTITION_SECONDS")?);
    under_load(async |lab| {
        let (outcome, ()) = tokio::join!(shut_out(lab, Cut::Outbound), sleep(length));
        outcome?;
        lab.recover().await?;
        lab.cluster[0].stop().await
    })
}

#[test]
fn a_node_whose_network_flaps_unseats_nobody() -> Result<()> {
    under_load(async |lab| {
        // From much shorter than the election timeout to longer than a peer may be silent.
        for (down, up) in [
            (200, 200),
            (1200, 300),
            (3500, 1000),
            (2000, 100),
            (600, 2000),
        ] {
            let cut = lab.rng.choice([Cut::Full, Cut::Inbound, Cut::Outbound]);
            lab.network.isolate(0, cut.context("no cut")?)?;
            sleep(Duration::from_millis(down)).await;
            lab.network.heal()?;
            sleep(Duration::from_millis(up)).await;
        }
        Ok(())
    })
}

#[test]
fn a_node_that_can_call_its_peers_but_not_be_called_unseats_nobody() -> Result<()> {
    under_load(async |lab| {
        lab.network.close_port(1, 0)?;
        lab.network.close_port(2, 0)?;
        await_service_without_node_0(lab).await
    })
}

#[test]
fn every_node_serves_every_queue_while_one_link_is_down() -> Result<()> {
    Lab::run(Rng::new(), SIZES, async |lab| {
        lab.start_load().await?;
        lab.network.cut_link(0, 1, Cut::Full)?;
        for node in 0..3 {
            lab.await_confirms_through(node).await?;
        }
        lab.load.await_everyone().await?;
        lab.recover().await
    })
}

#[test]
fn what_was_acknowledged_200_ms_before_a_failover_does_not_come_back() -> Result<()> {
    Lab::run(Rng::new(), SIZES, async |lab| {
        let queue = lab.queue_on_each_node().await?.swap_remove(0);
        let (consumer, other) = (&lab.cluster[0], &lab.cluster[1]);
        let (consumer, other) = (consumer.client().await?, other.client().await?);
        other.fill(&queue, 0..100).await?;
        let mut inbox = consumer.consume(&queue).await?;
        inbox.take(100).await?;
        // Nothing follows the ack that could push it out.
        consumer.ack_up_to(60).await?;
        sleep(Duration::from_millis(200)).await;

        lab.cut_power(&[0]).await?;
        assert_eq!(other.drain(&queue).await?, numbers(60..100));
        lab.recover().await
    })
}
