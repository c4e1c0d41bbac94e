//! Two workers share a queue of jobs. Each takes one job at a time, and acks it when it is done.

mod support;

use anyhow::{Result, ensure};
use lapin::types::ShortString;
use lapin::{BasicProperties, Channel};

const JOBS: [&str; 4] = ["resize", "crop", "rotate", "sharpen"];
const STOP: &str = "stop";

#[tokio::main]
async fn main() -> Result<()> {
    let connection = support::connect().await?;
    let channel = connection.create_channel().await?;
    let queue = support::temporary_queue(&channel, Default::default()).await?;

    // A confirm says that the broker has taken responsibility for the job.
    channel.confirm_select(Default::default()).await?;
    for job in JOBS.into_iter().chain([STOP, STOP]) {
        let persistent = BasicProperties::default().with_delivery_mode(2);
        let confirm = channel
            .basic_publish(
                "".into(),
                queue.clone(),
                Default::default(),
                job.as_bytes(),
                persistent,
            )
            .await?;
        ensure!(confirm.await?.is_ack(), "the broker refused {job}");
    }

    let (first, second) = tokio::try_join!(
        work("first", connection.create_channel().await?, queue.clone()),
        work("second", connection.create_channel().await?, queue),
    )?;
    let done = [first, second].concat();
    let each_once = done.len() == JOBS.len() && JOBS.iter().all(|&job| done.contains(&job.into()));
    ensure!(each_once, "the workers did {done:?}");
    Ok(connection.close(200, "done".into()).await?)
}

async fn work(name: &str, channel: Channel, queue: ShortString) -> Result<Vec<String>> {
    channel.basic_qos(1, Default::default()).await?;
    let mut jobs = support::consume(&channel, queue).await?;
    let mut done = Vec::new();
    loop {
        let delivery = support::next_delivery(&mut jobs).await?;
        let job = str::from_utf8(&delivery.data)?;
        if job == STOP {
            delivery.ack(Default::default()).await?;
            // Closing hands anything still unacknowledged to the other worker.
            channel.close(200, "done".into()).await?;
            return Ok(done);
        }
        println!("the {name} worker does {job:?}");
        done.push(job.to_owned());
        delivery.ack(Default::default()).await?;
    }
}
