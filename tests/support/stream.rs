//! Writing to streams, and reading them.

use std::ops::Range;

use anyhow::{Context, Result};
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable};

use super::{Client, Field, Inbox, Message, Received, table};

pub const OFFSET: &str = "x-stream-offset";

impl Client {
    pub async fn stream(&self, arguments: FieldTable) -> Result<String> {
        self.queue(table! { "x-queue-type" => "stream"; arguments })
            .await
    }

    /// Publishes messages of 1 KB that are labelled with these numbers, ten to a confirm.
    pub async fn append(&self, stream: &str, numbers: Range<u32>) -> Result<()> {
        for ten in Vec::from_iter(numbers).chunks(10) {
            let messages = ten.iter().map(|n| Message::to(stream, n).padded(1000));
            self.publish_all(messages).await?;
        }
        Ok(())
    }

    /// Starts a consumer on a channel of its own.
    pub async fn reader(
        &self,
        stream: &str,
        prefetch: u16,
        arguments: FieldTable,
    ) -> Result<Reader> {
        let channel = self.new_channel().await?;
        channel.prefetch(prefetch).await?;
        let inbox = channel.consume_with(stream, arguments, |_| ()).await?;
        Ok(Reader { inbox, channel })
    }

    pub async fn read_from(&self, stream: &str, offset: impl Field) -> Result<Reader> {
        self.reader(stream, 100, table! { OFFSET => offset }).await
    }

    /// Joins the group `g`, which starts at the first message if it is new.
    pub async fn join(&self, stream: &str, prefetch: u16) -> Result<Reader> {
        let arguments = table! { "x-stream-group" => "g", OFFSET => "first" };
        self.reader(stream, prefetch, arguments).await
    }
}

pub struct Reader {
    pub inbox: Inbox,
    pub channel: Client,
}

impl Reader {
    /// Acks each, and checks that its label is its offset.
    pub async fn expect(&mut self, offsets: impl IntoIterator<Item = u32>) -> Result<()> {
        for expected in offsets {
            let delivery = self.inbox.next().await?;
            assert_eq!(
                (offset(&delivery)?, delivery.label()?),
                (expected, expected.to_string())
            );
            self.channel.ack(delivery.delivery_tag).await?;
        }
        Ok(())
    }

    pub async fn expect_only(&mut self, offsets: impl IntoIterator<Item = u32>) -> Result<()> {
        self.expect(offsets).await?;
        self.inbox.expect_silence().await
    }
}

pub fn offset(delivery: &Delivery) -> Result<u32> {
    let offset = delivery
        .header(OFFSET)
        .and_then(AMQPValue::as_long_long_int);
    Ok(offset.context("no offset")?.try_into()?)
}
