//! Crashes, outages and slow stores cost no history and double none.

use axum::http::Method;

use super::fake_s3::{FakeS3, Fault};
use super::*;

/// Checks on this broker and then on a new one, which has only the archive to go by.
pub async fn assert_whole(keeper: &Keeper, count: u32) -> Result<()> {
    assert_eq!(keeper.history("").await?, numbers(0..count));
    keeper.await_uploads().await?;
    let newcomer = Keeper::start(keeper.settings.clone()).await?;
    assert_eq!(newcomer.history("").await?, numbers(0..count));
    Ok(())
}

#[tokio::test]
async fn a_crash_at_each_step_of_an_upload_leaves_no_gap_and_no_duplicate() -> Result<()> {
    let store = FakeS3::start().await?;
    let mut keeper = Keeper::with_queue(in_s3(store.addr) + NEVER).await?;
    // Before an object is decided on.
    keeper.publish(0..100).await?;
    keeper.settings = in_s3(store.addr) + AT_ONCE;
    keeper.crash().await?;
    let mut next = 100;
    for (method, fault) in [
        (Method::PUT, Fault::HangBefore),
        (Method::PUT, Fault::HangAfter),
        (Method::GET, Fault::HangAfter),
    ] {
        keeper.await_uploads().await?;
        store.contents.lock().trap = Some((method, ".messages", fault));
        keeper.publish(next..next + 50).await?;
        store.await_trap().await?;
        // These must not slip into the object that is under way.
        keeper.publish(next + 50..next + 100).await?;
        next += 100;
        assert_eq!(keeper.history("").await?, numbers(0..next), "{fault:?}");
        keeper.crash().await?;
        assert_eq!(keeper.history("").await?, numbers(0..next), "{fault:?}");
    }
    // Verified, but mostly before the journal says so.
    keeper.publish_and_upload(next..next + 100).await?;
    keeper.crash().await?;
    assert_whole(&keeper, next + 100).await
}

#[tokio::test]
async fn a_crash_at_each_step_of_a_summary_hides_nothing() -> Result<()> {
    let store = FakeS3::start().await?;
    let mut keeper = Keeper::with_queue(in_s3(store.addr) + AT_ONCE).await?;
    let mut next = 0;
    for (method, fault) in [
        (Method::PUT, Fault::HangBefore),
        (Method::PUT, Fault::HangAfter),
        (Method::DELETE, Fault::HangBefore),
    ] {
        store.contents.lock().trap = Some((method, ".summary", fault));
        while store.contents.lock().trap.is_some() {
            keeper.publish_and_upload(next..next + 1).await?;
            next += 1;
        }
        keeper.crash().await?;
        assert_whole(&keeper, next).await?;
        assert_eq!(keeper.history("message_id=m-3").await?, ["3"]);
    }
    Ok(())
}

#[tokio::test]
async fn an_upload_that_is_garbled_or_only_seems_to_fail_is_made_good() -> Result<()> {
    let store = FakeS3::start().await?;
    let keeper = Keeper::with_queue(in_s3(store.addr) + AT_ONCE).await?;
    for (n, fault) in (0..).zip([Fault::Garble, Fault::FailAfter]) {
        store.contents.lock().trap = Some((Method::PUT, ".messages", fault));
        keeper.publish_and_upload(n..n + 1).await?;
        store.await_trap().await?;
    }
    assert_eq!(store.count(".messages"), 2);
    assert_whole(&keeper, 2).await
}

#[tokio::test]
async fn a_store_that_is_down_raises_an_alert_and_costs_only_disk() -> Result<()> {
    let store = FakeS3::start().await?;
    let settings = in_s3(store.addr) + AT_ONCE + &Sizes::TINY.config_file();
    let mut keeper = Keeper::with_queue(settings).await?;
    keeper.publish_and_upload(0..10).await?;
    store.contents.lock().is_down = true;
    // Far more than memory and the journal hold.
    let messages = (10..2000).map(|n| bulky(order(n), 1000));
    keeper.client.publish_all(messages).await?;
    assert_eq!(keeper.client.drain(QUEUE).await?.len(), 2000);
    keeper.await_metric("failing", 1.0).await?;
    assert_eq!(keeper.metric("pending_messages").await?, 1990.0);
    let overview = keeper.api.get("archive").await?;
    assert!(
        overview["error"]
            .as_str()
            .is_some_and(|it| it.contains("503")),
        "{overview}"
    );
    assert_eq!(overview["queues"][0]["pending_messages"], 1990);
    let answer = keeper
        .api
        .send("GET", "archive/%2F/orders/count", "")
        .await?;
    answer.assert_refusal(503, "the archive cannot be read");

    keeper.broker.process.terminate().await?;
    keeper
        .broker
        .logged("some history is not uploaded yet")
        .await?;
    keeper.start_again().await?;
    keeper.crash().await?;
    store.contents.lock().is_down = false;
    assert_whole(&keeper, 2000).await?;
    keeper.await_metric("failing", 0.0).await
}

#[tokio::test]
async fn a_store_that_hangs_holds_up_neither_publishers_nor_a_stop() -> Result<()> {
    let store = FakeS3::start().await?;
    let sizes = Sizes::TINY.config_file();
    let settings = in_s3(store.addr) + AT_ONCE + &sizes + "archive.stop_timeout = 50\n";
    let mut keeper = Keeper::with_queue(settings).await?;
    store.contents.lock().trap = Some((Method::PUT, ".messages", Fault::HangBefore));
    let messages = (0..2000).map(|n| bulky(order(n), 1000));
    keeper.client.publish_all(messages).await?;
    assert_eq!(keeper.history("").await?, numbers(0..2000));
    assert_eq!(keeper.history("message_id=m-1234").await?, ["1234"]);
    keeper.broker.process.terminate().await?;
    assert_eq!(store.count(".messages"), 0);
    keeper.start_again().await?;
    assert_whole(&keeper, 2000).await
}

#[tokio::test]
async fn history_that_is_not_uploaded_outlives_its_queue_and_a_crash() -> Result<()> {
    // From the journal alone, and from checkpoints.
    for sizes in [Sizes::Default, Sizes::TINY] {
        let dir = TempDir::new()?;
        let base = in_directory(&dir) + &sizes.config_file();
        let mut keeper = Keeper::with_queue(base.clone() + NEVER).await?;
        let batch = |numbers: Range<u32>| numbers.map(|n| bulky(order(n).transient(), 1000));
        keeper.client.publish_all(batch(0..300)).await?;
        keeper.client.delete_queue(QUEUE).await?;
        keeper
            .client
            .declare(QUEUE, Default::default(), archived())
            .await?;
        keeper.client.publish_all(batch(300..600)).await?;
        for _ in 0..2 {
            assert_eq!(keeper.history("").await?, numbers(0..600));
            keeper.crash().await?;
        }
        assert!(!keeper.client.queue_exists(QUEUE).await?);

        // Not even a start without an archive lets it go.
        keeper.settings = sizes.config_file();
        keeper.crash().await?;
        keeper.broker.logged("waits for archive.url").await?;
        keeper.broker.process.terminate().await?;
        keeper.settings = base + AT_ONCE;
        keeper.start_again().await?;
        assert_whole(&keeper, 600).await?;

        keeper.crash().await?;
        assert_whole(&keeper, 600).await?;
        let segments = keeper.broker.data_dir().join("segments");
        let are_gone = async || Ok((std::fs::read_dir(&segments)?.count() == 0).then_some(()));
        eventually("the local copy to go", are_gone).await?;
    }
    Ok(())
}

#[tokio::test]
async fn crashes_at_random_moments_under_load_keep_each_confirmed_message_once() -> Result<()> {
    let (dir, mut rng) = (TempDir::new()?, fastrand::Rng::with_seed(7));
    let sizes = Sizes::TINY.config_file() + "archive.object_size = 16KiB\n";
    let mut keeper = Keeper::with_queue(in_directory(&dir) + AT_ONCE + &sizes).await?;
    let mut next = 0;
    for _ in 0..12 {
        let confirmed = next + rng.u32(1..400);
        let messages = (next..confirmed).map(|n| bulky(order(n), 500));
        keeper.client.publish_all(messages).await?;
        for n in confirmed..confirmed + rng.u32(0..200) {
            keeper.client.send(bulky(order(n), 500)).await?;
        }
        keeper.crash().await?;
        // The archive has exactly what the queue has.
        next = keeper.client.depth(QUEUE).await?;
        assert!(next >= confirmed);
        assert_eq!(keeper.get("count").await?, json!({ "count": next }));
    }
    assert_whole(&keeper, next).await
}

#[tokio::test]
async fn a_clean_stop_uploads_what_is_left() -> Result<()> {
    let dir = TempDir::new()?;
    let mut keeper = Keeper::with_queue(in_directory(&dir) + NEVER).await?;
    keeper.publish(0..50).await?;
    assert_eq!(files_under(dir.path(), "messages")?.len(), 0);
    keeper.broker.process.terminate().await?;
    assert_whole(&Keeper::start(keeper.settings).await?, 50).await
}

#[tokio::test]
async fn a_data_directory_from_a_backup_overwrites_nothing() -> Result<()> {
    let dir = TempDir::new()?;
    restore_a_backup(in_directory(&dir) + AT_ONCE).await
}

pub async fn restore_a_backup(settings: String) -> Result<()> {
    let backup = TempDir::new()?;
    let copy = |from: &Path, to: &Path| -> Result<()> {
        std::fs::remove_dir_all(to)?;
        let status = std::process::Command::new("cp")
            .arg("-a")
            .args([from, to])
            .status()?;
        status.success().then_some(()).context("cp failed")
    };
    let mut keeper = Keeper::with_queue(settings).await?;
    keeper.publish(0..10).await?;
    keeper.broker.process.terminate().await?;
    copy(keeper.broker.data_dir(), backup.path())?;
    keeper.start_again().await?;
    keeper.publish(10..20).await?;
    keeper.broker.process.terminate().await?;
    copy(backup.path(), keeper.broker.data_dir())?;
    keeper.start_again().await?;
    assert_eq!(keeper.history("").await?, numbers(0..20));
    keeper.publish_and_upload(20..35).await?;
    keeper.broker.logged("starts a new series").await?;
    assert_whole(&keeper, 35).await
}

#[tokio::test]
async fn an_empty_mount_point_counts_as_down_and_a_new_address_does_not() -> Result<()> {
    let (dir, elsewhere) = (TempDir::new()?, TempDir::new()?);
    let mut keeper = Keeper::with_queue(in_directory(&dir) + AT_ONCE).await?;
    keeper.publish_and_upload(0..10).await?;
    let (mounted, away) = (dir.path().join("queues"), elsewhere.path().join("away"));
    std::fs::rename(&mounted, &away)?;
    keeper.publish(10..20).await?;
    keeper.broker.logged("mount the archive").await?;
    std::fs::rename(&away, &mounted)?;
    assert_whole(&keeper, 20).await?;

    keeper.broker.process.terminate().await?;
    keeper.settings = in_directory(&elsewhere) + AT_ONCE;
    keeper.start_again().await?;
    keeper.publish_and_upload(20..30).await?;
    assert_eq!(keeper.history("").await?, numbers(20..30));
    Ok(())
}
