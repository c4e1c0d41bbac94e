//! The queue itself retries a failed job, waiting twice as long each time, and then gives it up.

mod support;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lapin::options::BasicRejectOptions;
use support::{table, text};

const FIRST_WAIT_MILLIS: u32 = 100;
const RETRIES: u32 = 3;

#[tokio::main]
async fn main() -> Result<()> {
    let connection = support::connect().await?;
    let channel = connection.create_channel().await?;

    let given_up = support::temporary_queue(&channel, table([])).await?;
    let arguments = table([
        ("x-delayed-retry-min", FIRST_WAIT_MILLIS.into()),
        ("x-delayed-retry-multiplier", 2.into()),
        ("x-delivery-limit", RETRIES.into()),
        ("x-dead-letter-exchange", text("")),
        ("x-dead-letter-routing-key", text(given_up.as_str())),
    ]);
    let queue = support::temporary_queue(&channel, arguments).await?;
    channel
        .basic_publish(
            "".into(),
            queue.clone(),
            Default::default(),
            b"hopeless job",
            Default::default(),
        )
        .await?;

    let mut jobs = support::consume(&channel, queue).await?;
    let (mut failed_at, mut wait) = (Instant::now(), Duration::ZERO);
    for retry in 0..=RETRIES {
        let job = support::next_delivery(&mut jobs).await?;
        let waited = failed_at.elapsed();
        ensure!(waited >= wait, "the retry came early");
        println!(
            "attempt {} comes after {} ms, and fails",
            retry + 1,
            waited.as_millis()
        );

        (failed_at, wait) = (
            Instant::now(),
            Duration::from_millis((FIRST_WAIT_MILLIS << retry).into()),
        );
        // This is all that a worker has to do.
        job.reject(BasicRejectOptions { requeue: true }).await?;
    }

    let mut dead_letters = support::consume(&channel, given_up).await?;
    let job = support::next_delivery(&mut dead_letters).await?;
    println!("{:?} is given up", str::from_utf8(&job.data)?);
    job.ack(Default::default()).await?;
    Ok(connection.close(200, "done".into()).await?)
}
