//! What is parked instead of dropped, and dead-lettering at least once.

use lapin::types::FieldTable;

use crate::counts::counts;
use crate::failures::*;
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    DeliveryLimit,
    DeliveryLimitInACycle,
    MissingExchange,
    NoRoute,
    Refused,
    DeadLetterLimit,
}

pub const EVERY_CAUSE: [Cause; 6] = [
    Cause::DeliveryLimit,
    Cause::DeliveryLimitInACycle,
    Cause::MissingExchange,
    Cause::NoRoute,
    Cause::Refused,
    Cause::DeadLetterLimit,
];

impl Cause {
    /// A queue that [`Self::fail`] makes park a message.
    pub async fn queue(self, client: &Client, others: FieldTable) -> Result<String> {
        let exchange = match self {
            Self::DeliveryLimit => {
                return client
                    .queue(table! { "x-delivery-limit" => 0; others })
                    .await;
            }
            Self::DeliveryLimitInACycle => {
                let arguments = table! { "x-delivery-limit" => 0; others };
                return client.looping_queue(arguments).await;
            }
            Self::DeadLetterLimit => {
                let arguments = table! { "x-dead-letter-limit" => 1; others };
                return client.looping_queue(arguments).await;
            }
            Self::MissingExchange => unique_name(),
            Self::NoRoute => client.exchange("fanout", table! {}).await?,
            Self::Refused => {
                let exchange = client.exchange("fanout", table! {}).await?;
                for _ in 0..2 {
                    let full = client.full_queue().await?;
                    client.bind(&full, &exchange, "").await?;
                }
                exchange
            }
        };
        let arguments = table! { "x-dead-letter-exchange" => exchange; others };
        client.queue(arguments).await
    }

    /// Publishes a transient message of about a kilobyte, and fails it for good.
    pub async fn fail(self, client: &Client, queue: &str) -> Result<()> {
        let message = Message::to(queue, "m").padded(1000).transient();
        client.publish(message).await?;
        match self {
            Self::DeliveryLimit | Self::DeliveryLimitInACycle => {
                client.give_back(queue, Way::Reject).await.map(drop)
            }
            Self::DeadLetterLimit => client.reject_many(queue, 2).await,
            _ => client.reject_many(queue, 1).await,
        }
    }
}

#[tokio::test]
async fn each_cause_parks_outside_the_queues_length() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    for cause in EVERY_CAUSE {
        let limit = table! { "x-max-length" => 2, "x-overflow" => "reject-publish" };
        let queue = cause.queue(&client, limit).await?;
        for parked in 1..=3 {
            cause.fail(&client, &queue).await?;
            let counted = broker.await_counts(&queue, counts(0, 0, parked)).await;
            counted.with_context(|| format!("{cause:?}"))?;
        }
        client.fill(&queue, ["a", "b"]).await?;
        assert_eq!(client.drain(&queue).await?, ["a", "b"]);
    }
    Ok(())
}

#[tokio::test]
async fn with_parking_off_only_the_dead_letter_limit_parks() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    for cause in EVERY_CAUSE {
        let queue = cause
            .queue(&client, table! { "x-parking" => false })
            .await?;
        cause.fail(&client, &queue).await?;
        let parked = (cause == Cause::DeadLetterLimit).into();
        let counted = broker.await_counts(&queue, counts(0, 0, parked)).await;
        counted.with_context(|| format!("{cause:?}"))?;
    }
    Ok(())
}

#[tokio::test]
async fn a_dead_letter_that_one_target_takes_is_not_parked() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let dlx = client.exchange("fanout", table! {}).await?;
    client.bind(&client.full_queue().await?, &dlx, "").await?;
    let open = client.bound_queue(&dlx, "").await?;
    let queue = client
        .queue(table! { "x-dead-letter-exchange" => dlx })
        .await?;
    client.fill(&queue, ["m"]).await?;
    client.reject_many(&queue, 1).await?;
    assert_eq!(client.drain_at(&open, 1).await?, ["m"]);
    broker.await_counts(&queue, counts(0, 0, 0)).await
}

#[tokio::test]
async fn a_request_to_discard_and_a_cut_cycle_park_nothing() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let rejecting = client.queue(table! {}).await?;
    client.fill(&rejecting, ["m"]).await?;
    client.reject_many(&rejecting, 1).await?;
    broker.await_counts(&rejecting, counts(0, 0, 0)).await?;

    for (arguments, left) in [
        (table! { "x-message-ttl" => 10 }, 0),
        (table! { "x-max-length" => 1 }, 1),
    ] {
        let plain = client.queue(arguments.clone()).await?;
        for queue in [plain, client.looping_queue(arguments).await?] {
            client.fill(&queue, ["a", "b"]).await?;
            broker.await_counts(&queue, counts(left, 0, 0)).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_purge_leaves_parked_messages_and_a_deletion_does_not() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let queue = Cause::NoRoute.queue(&client, table! {}).await?;
    Cause::NoRoute.fail(&client, &queue).await?;
    client.fill(&queue, ["ready"]).await?;
    broker.await_counts(&queue, counts(1, 0, 1)).await?;
    assert_eq!(client.purge(&queue).await?, 1);
    assert_eq!(broker.counts(&queue).await?, counts(0, 0, 1));
    client.delete_queue(&queue).await?;
    client.declare(&queue, DURABLE, table! {}).await?;
    assert_eq!(broker.counts(&queue).await?, counts(0, 0, 0));
    Ok(())
}

#[tokio::test]
async fn over_the_byte_budget_the_oldest_go_but_not_those_past_a_dead_letter_limit() -> Result<()> {
    let (broker, client) =
        TestBroker::configured(|config| config.parking_max_bytes = 50_000).await?;
    let mut queues = Vec::new();
    for (cause, count) in [
        (Cause::DeadLetterLimit, 5),
        (Cause::NoRoute, 5),
        (Cause::DeliveryLimit, 100),
    ] {
        let queue = cause.queue(&client, table! {}).await?;
        for _ in 0..count {
            cause.fail(&client, &queue).await?;
        }
        queues.push(queue);
    }
    broker.await_counts(&queues[1], counts(0, 0, 0)).await?;
    let newest = eventually("the budget to be kept", async || {
        let parked = broker.counts(&queues[2]).await?.parked;
        Ok((parked <= 50).then_some(parked))
    });
    assert!(newest.await? > 0);
    assert_eq!(broker.counts(&queues[0]).await?, counts(0, 0, 5));
    Ok(())
}

#[tokio::test]
async fn a_delayed_exchange_parks_what_nobody_takes_until_it_is_deleted() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let exchange = client.delayed_exchange("direct").await?;
    client
        .publish_all([10, HOUR, HOUR].map(|delay| Message::via(&exchange, "", "m").delay(delay)))
        .await?;
    broker.await_exchange_counts(&exchange, 2, 1).await?;
    client.delete_exchange(&exchange).await?;
    let arguments = table! { "x-delayed-type" => "direct" };
    client
        .declare_exchange(&exchange, "x-delayed-message", arguments, |_| ())
        .await?;
    broker.await_exchange_counts(&exchange, 0, 0).await
}

/// The arguments of a queue with room for two, whose dead letters must all reach `exchange`.
pub fn at_least_once(kind: &str, exchange: &str) -> FieldTable {
    table! {
        "x-queue-type" => kind,
        "x-dead-letter-strategy" => "at-least-once",
        "x-dead-letter-exchange" => exchange,
        "x-overflow" => "reject-publish",
        "x-max-length" => 2,
    }
}

#[tokio::test]
async fn at_least_once_keeps_an_unroutable_dead_letter_within_the_length_limit() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let dlx = unique_name();
    let mut queues = Vec::new();
    for kind in ["classic", "quorum"] {
        let queue = client.queue(at_least_once(kind, &dlx)).await?;
        client.fill(&queue, [kind, kind]).await?;
        client.reject_many(&queue, 2).await?;
        broker.await_counts(&queue, counts(0, 2, 0)).await?;
        assert_eq!(client.offer([Message::to(&queue, "more")]).await?, [false]);
        queues.push(queue);
    }

    client
        .declare_exchange(&dlx, "fanout", table! {}, |_| ())
        .await?;
    let dead = client.bound_queue(&dlx, "").await?;
    let mut letters = client.drain_at(&dead, 4).await?;
    letters.sort();
    assert_eq!(letters, ["classic", "classic", "quorum", "quorum"]);
    for queue in queues {
        broker.await_counts(&queue, counts(0, 0, 0)).await?;
        client.fill(&queue, ["more"]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn at_least_once_tries_again_until_every_target_has_it() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let dlx = client.exchange("fanout", table! {}).await?;
    let full = client.full_queue().await?;
    client.bind(&full, &dlx, "").await?;
    let open = client.bound_queue(&dlx, "").await?;
    let queue = client.queue(at_least_once("quorum", &dlx)).await?;
    client.fill(&queue, ["m"]).await?;
    client.reject_many(&queue, 1).await?;
    broker.await_counts(&queue, counts(0, 1, 0)).await?;

    assert_eq!(client.get(&full).await?.label()?, "filler");
    for target in [&full, &open] {
        let deaths = client.get(target).await?.deaths()?;
        assert_eq!(deaths, [format!("{queue} rejected 1")]);
    }
    broker.await_counts(&queue, counts(0, 0, 0)).await
}

#[tokio::test]
async fn a_dead_letter_that_waits_for_a_route_does_not_hold_up_the_others() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let dlx = client.exchange("direct", table! {}).await?;
    let dead = client.bound_queue(&dlx, "routable").await?;
    let arguments = table! { "x-message-ttl" => 10; at_least_once("quorum", &dlx) };
    let queue = client.queue(arguments).await?;
    let entry = client.exchange("fanout", table! {}).await?;
    client.bind(&queue, &entry, "").await?;
    client
        .publish_all(["unroutable", "routable"].map(|key| Message::via(&entry, key, key)))
        .await?;
    assert_eq!(client.drain_at(&dead, 1).await?, ["routable"]);
    broker.await_counts(&queue, counts(0, 1, 0)).await
}
