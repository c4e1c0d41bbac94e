//! A client calls a server, and gets the answer through direct reply-to, with no reply queue.

mod support;

use anyhow::{Context, Result, ensure};
use lapin::options::BasicConsumeOptions;
use lapin::types::ShortString;
use lapin::{BasicProperties, Channel};

const REPLY_TO: &str = "amq.rabbitmq.reply-to";

#[tokio::main]
async fn main() -> Result<()> {
    let connection = support::connect().await?;
    let server = connection.create_channel().await?;
    let client = connection.create_channel().await?;
    let requests = support::temporary_queue(&server, Default::default()).await?;

    let ((), answer) = tokio::try_join!(
        serve_one(&server, requests.clone()),
        call(&client, requests, "hello")
    )?;
    println!("the server answers {answer:?}");
    ensure!(answer == "HELLO", "the answer is wrong");
    Ok(connection.close(200, "done".into()).await?)
}

async fn call(channel: &Channel, requests: ShortString, text: &str) -> Result<String> {
    // The consumer must exist before the request is sent, on the same channel, without acks.
    let no_ack = BasicConsumeOptions {
        no_ack: true,
        ..Default::default()
    };
    let mut replies = channel
        .basic_consume(REPLY_TO.into(), "".into(), no_ack, Default::default())
        .await?;
    let properties = BasicProperties::default().with_reply_to(REPLY_TO.into());
    channel
        .basic_publish(
            "".into(),
            requests,
            Default::default(),
            text.as_bytes(),
            properties,
        )
        .await?;
    Ok(String::from_utf8(
        support::next_delivery(&mut replies).await?.data,
    )?)
}

async fn serve_one(channel: &Channel, requests: ShortString) -> Result<()> {
    let mut requests = support::consume(channel, requests).await?;
    let request = support::next_delivery(&mut requests).await?;
    let caller = request
        .properties
        .reply_to()
        .clone()
        .context("no reply-to")?;
    let answer = request.data.to_ascii_uppercase();
    channel
        .basic_publish(
            "".into(),
            caller,
            Default::default(),
            &answer,
            Default::default(),
        )
        .await?;
    request.ack(Default::default()).await?;
    Ok(())
}
