//! The ways in which a consumer fails a message.

use lapin::message::Delivery;
use lapin::types::FieldTable;

use crate::support::*;

/// A wait that no test sees the end of.
pub const HOUR: i32 = 3_600_000;

/// How a message goes back to its queue.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Reject,
    Nack,
    LostChannel,
}

pub const EVERY_WAY: [Way; 3] = [Way::Reject, Way::Nack, Way::LostChannel];

impl Client {
    /// Waits for the next message and gives it back.
    pub async fn give_back(&self, queue: &str, way: Way) -> Result<Delivery> {
        let channel = self.new_channel().await?;
        let delivery = channel.get(queue).await?;
        match way {
            Way::Reject => channel.requeue(delivery.delivery_tag).await?,
            Way::Nack => {
                let (multiple, requeue) = (false, true);
                let options = BasicNackOptions { multiple, requeue };
                channel.basic_nack(delivery.delivery_tag, options).await?;
            }
            Way::LostChannel => {}
        }
        channel.close_channel().await?;
        Ok(delivery)
    }

    /// Dead-letters the next `count` messages.
    pub async fn reject_many(&self, queue: &str, count: u32) -> Result<()> {
        let channel = self.new_channel().await?;
        for _ in 0..count {
            channel.reject_next(queue).await?;
        }
        channel.close_channel().await
    }

    /// A queue whose dead letters come straight back to it.
    pub async fn looping_queue(&self, arguments: FieldTable) -> Result<String> {
        let queue = unique_name();
        let arguments = table! {
            "x-dead-letter-exchange" => "", "x-dead-letter-routing-key" => queue; arguments
        };
        self.declare(&queue, DURABLE, arguments).await?;
        Ok(queue)
    }

    /// A queue that refuses every message until its only one, `filler`, is taken.
    pub async fn full_queue(&self) -> Result<String> {
        let arguments = table! { "x-max-length" => 1, "x-overflow" => "reject-publish" };
        let queue = self.queue(arguments).await?;
        self.fill(&queue, ["filler"]).await?;
        Ok(queue)
    }
}

pub fn delivery_count(delivery: &Delivery) -> Option<i64> {
    delivery.header("x-delivery-count")?.as_long_long_int()
}
