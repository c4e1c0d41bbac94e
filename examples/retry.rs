//! A failed job waits in a second queue, whose TTL dead-letters it back for another attempt.

mod support;

use anyhow::{Result, ensure};
use lapin::message::Delivery;
use lapin::options::{BasicRejectOptions, QueueDeclareOptions};
use lapin::types::FieldTable;

const JOBS: &str = "example.retry.jobs";
const PAUSE_MILLIS: i32 = 200;
const FAILURES: i64 = 2;

#[tokio::main]
async fn main() -> Result<()> {
    let connection = support::connect().await?;
    let channel = connection.create_channel().await?;

    let mut arguments = dead_letters_to(JOBS);
    arguments.insert("x-message-ttl".into(), PAUSE_MILLIS.into());
    let waiting = support::temporary_queue(&channel, arguments).await?;
    channel
        .queue_declare(
            JOBS.into(),
            QueueDeclareOptions::exclusive(),
            dead_letters_to(waiting.as_str()),
        )
        .await?;
    channel
        .basic_publish(
            "".into(),
            JOBS.into(),
            Default::default(),
            b"flaky job",
            Default::default(),
        )
        .await?;

    let mut jobs = support::consume(&channel, JOBS.into()).await?;
    for failures in 0..=FAILURES {
        let job = support::next_delivery(&mut jobs).await?;
        ensure!(retries(&job).unwrap_or(0) == failures, "x-death lost count");
        if failures < FAILURES {
            println!("attempt {} fails", failures + 1);
            job.reject(BasicRejectOptions { requeue: false }).await?;
        } else {
            println!("attempt {} succeeds", failures + 1);
            job.ack(Default::default()).await?;
        }
    }
    Ok(connection.close(200, "done".into()).await?)
}

fn dead_letters_to(queue: &str) -> FieldTable {
    support::table([
        ("x-dead-letter-exchange", support::text("")),
        ("x-dead-letter-routing-key", support::text(queue)),
    ])
}

/// The broker counts each turn in the `x-death` header, so a worker can tell when to give up.
fn retries(job: &Delivery) -> Option<i64> {
    let deaths = job.properties.headers().as_ref()?.inner().get("x-death")?;
    let newest = deaths.as_array()?.as_slice().first()?.as_field_table()?;
    newest.inner().get("count")?.as_long_long_int()
}
