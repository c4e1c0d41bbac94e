//! Campaigns on a disk image that loses power or fills up. Mounting one needs root.

use std::fs::{self, File};
use std::io::Write;

use anyhow::ensure;

use crate::campaign::{Campaign, for_each_seed};
use crate::disk::Disk;
use crate::support::{BrokerProcess, Client, Message, Result, Sizes, eventually, numbers, table};

#[tokio::test(flavor = "multi_thread")]
async fn a_power_cut_loses_nothing_that_was_answered() -> Result<()> {
    for_each_seed(async |seed| {
        let disk = Disk::new(512)?;
        let mut rng = fastrand::Rng::with_seed(seed);
        // After a plain kill the broker recovers unsynced writes, which the next cut may take away.
        let cut = || {
            if rng.u8(..4) == 0 {
                Ok(())
            } else {
                disk.cut_power()
            }
        };
        Campaign::new(seed, &disk.path("data")).run(cut).await
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_disk_stops_the_broker_and_loses_nothing_that_was_answered() -> Result<()> {
    for_each_seed(async |seed| {
        let disk = Disk::new(128)?;
        let mut campaign = Campaign::new(seed, &disk.path("data"));
        let (mut broker, workload) = campaign.start_under_load().await?;
        tokio::task::block_in_place(|| disk.fill())?;
        let status = broker.exit_status().await?;
        ensure!(!status.success(), "the broker hid its failure to write");
        workload.finish().await?;

        // Whatever was confirmed must be on the disk itself, not only in its cache.
        disk.cut_power()?;
        disk.make_room()?;
        campaign.audit().await
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn acks_and_purges_free_space_on_a_disk_that_is_completely_full() -> Result<()> {
    let disk = Disk::new(400)?;
    let (mut broker, addr) = BrokerProcess::start(&disk.path("data"), Sizes::Default).await?;
    let client = Client::connect(addr).await?;
    let (consumed, purged) = (
        client.queue(table! {}).await?,
        client.queue(table! {}).await?,
    );
    for queue in [&consumed, &purged] {
        client
            .publish_all((0..400).map(|n| Message::to(queue, n).padded(128 << 10)))
            .await?;
    }
    let reserve = disk.path("data/reserve");
    eventually("the reserve", async || {
        Ok(fs::metadata(&reserve)
            .is_ok_and(|file| file.len() > 0)
            .then_some(()))
    })
    .await?;
    tokio::task::block_in_place(|| disk.fill())?;

    client.queue(table! {}).await?;
    assert_eq!(client.drain(&consumed).await?, numbers(0..400));
    assert_eq!(client.purge(&purged).await?, 400);
    // Only once the space is back does the alarm let this through.
    client.fill(&purged, ["after"]).await?;
    let segments = disk.path("data/segments");
    eventually("the segments to go", async || {
        Ok((fs::read_dir(&segments)?.count() <= 1).then_some(()))
    })
    .await?;
    client.disconnect().await?;
    broker.terminate().await
}

#[test]
fn the_simulated_cut_keeps_only_what_was_synced() -> Result<()> {
    let disk = Disk::new(32)?;
    let mut file = File::create(disk.path("file"))?;
    file.write_all(b"synced")?;
    file.sync_all()?;
    file.write_all(b" and cached")?;
    drop(file);
    disk.cut_power()?;
    assert_eq!(fs::read_to_string(disk.path("file"))?, "synced");
    Ok(())
}
