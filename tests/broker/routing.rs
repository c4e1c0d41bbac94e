//! Which queues a message reaches.

use crate::support::*;

#[tokio::test]
async fn a_direct_exchange_matches_the_whole_key() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let exchange = client.exchange("direct", table! {}).await?;
    let red = client.bound_queue(&exchange, "red").await?;
    let both = client.bound_queue(&exchange, "red").await?;
    client.bind(&both, &exchange, "green").await?;
    client
        .publish_all(["red", "green", "red.dark"].map(|key| Message::via(&exchange, key, key)))
        .await?;
    assert_eq!(client.drain(&red).await?, ["red"]);
    assert_eq!(client.drain(&both).await?, ["red", "green"]);
    Ok(())
}

#[tokio::test]
async fn a_fanout_exchange_gives_each_queue_one_copy() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let exchange = client.exchange("fanout", table! {}).await?;
    let once = client.bound_queue(&exchange, "a").await?;
    let twice = client.bound_queue(&exchange, "b").await?;
    client.bind(&twice, &exchange, "c").await?;
    client
        .publish(Message::via(&exchange, "other", "m"))
        .await?;
    assert_eq!(client.drain(&once).await?, ["m"]);
    assert_eq!(client.drain(&twice).await?, ["m"]);
    Ok(())
}

#[tokio::test]
async fn topic_wildcards_match_whole_words() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let keys = ["", "a", "a.b", "a.b.c", "a.b.c.d", "b.c", "ab"];
    let cases: [(&str, &[&str]); 8] = [
        ("a.b", &["a.b"]),
        ("*", &["a", "ab"]),
        ("a.*", &["a.b"]),
        ("#", &keys),
        ("a.#", &["a", "a.b", "a.b.c", "a.b.c.d"]),
        ("#.c", &["a.b.c", "b.c"]),
        ("a.*.c.#", &["a.b.c", "a.b.c.d"]),
        ("#.b.#.#", &["a.b", "a.b.c", "a.b.c.d", "b.c"]),
    ];
    let exchange = client.exchange("topic", table! {}).await?;
    let mut queues = Vec::new();
    for (pattern, _) in cases {
        queues.push(client.bound_queue(&exchange, pattern).await?);
    }
    client
        .publish_all(keys.map(|key| Message::via(&exchange, key, key)))
        .await?;
    for (queue, (pattern, matches)) in queues.iter().zip(cases) {
        assert_eq!(client.drain(queue).await?, matches, "{pattern}");
    }
    Ok(())
}

#[tokio::test]
async fn a_headers_exchange_matches_all_or_any() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let exchange = client.exchange("headers", table! {}).await?;
    let wanted = table! { "format" => "pdf", "pages" => 2 };
    let (all, any) = (
        client.queue(table! {}).await?,
        client.queue(table! {}).await?,
    );
    for (queue, mode) in [(&all, "all"), (&any, "any")] {
        let arguments = table! { "x-match" => mode; wanted.clone() };
        client.bind_with(queue, &exchange, "", arguments).await?;
    }
    client
        .publish_all([
            Message::via(&exchange, "", "both").headers(wanted),
            Message::via(&exchange, "", "one").headers(table! { "format" => "pdf" }),
            Message::via(&exchange, "", "other").headers(table! { "format" => "zip" }),
            Message::via(&exchange, "", "none"),
        ])
        .await?;
    assert_eq!(client.drain(&all).await?, ["both"]);
    assert_eq!(client.drain(&any).await?, ["both", "one"]);
    Ok(())
}

#[tokio::test]
async fn a_consistent_hash_exchange_keeps_each_key_on_one_queue() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let exchange = client.exchange("x-consistent-hash", table! {}).await?;
    let first = client.bound_queue(&exchange, "10").await?;
    let second = client.bound_queue(&exchange, "10").await?;
    let place = async || {
        client
            .publish_all(
                numbers(0..200)
                    .iter()
                    .map(|key| Message::via(&exchange, key, key)),
            )
            .await?;
        anyhow::Ok([client.drain(&first).await?, client.drain(&second).await?])
    };
    let shares = place().await?;
    assert_eq!(shares.concat().len(), 200);
    assert!(shares.iter().all(|share| !share.is_empty()));
    assert_eq!(place().await?, shares);
    Ok(())
}

#[tokio::test]
async fn hashing_on_a_header_copes_with_a_message_that_lacks_it() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let exchange = client
        .exchange("x-consistent-hash", table! { "hash-header" => "shard" })
        .await?;
    let queue = client.bound_queue(&exchange, "1").await?;
    client
        .publish_all([
            Message::via(&exchange, "", "no headers"),
            Message::via(&exchange, "", "other header").headers(table! { "other" => 1 }),
        ])
        .await?;
    assert_eq!(client.drain(&queue).await?, ["no headers", "other header"]);
    Ok(())
}

#[tokio::test]
async fn a_repeated_key_follows_every_change_of_bindings() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    let admin = broker.client().await?;
    let exchange = admin.exchange("direct", table! {}).await?;
    let routes = async || client.routes(Message::via(&exchange, "key", "m")).await;
    assert!(!routes().await?);
    let queue = admin.bound_queue(&exchange, "key").await?;
    assert!(routes().await?);
    admin.unbind(&queue, &exchange, "key").await?;
    assert!(!routes().await?);
    admin.bind(&queue, &exchange, "key").await?;
    assert!(routes().await?);
    admin.delete_queue(&queue).await?;
    admin.declare(&queue, DURABLE, table! {}).await?;
    assert!(!routes().await?);
    Ok(())
}

#[tokio::test]
async fn exchange_bindings_forward_once_even_around_a_cycle() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let first = client.exchange("fanout", table! {}).await?;
    let second = client.exchange("topic", table! {}).await?;
    client.bind_exchange(&second, &first, "").await?;
    client.bind_exchange(&first, &second, "#").await?;
    let queue = client.bound_queue(&second, "a.*").await?;
    client.publish(Message::via(&first, "a.b", "m")).await?;
    assert_eq!(client.get(&queue).await?.exchange.as_str(), first);
    assert_eq!(client.depth(&queue).await?, 0);

    let (destination, source) = (second.into(), first.as_str().into());
    client
        .exchange_unbind(
            destination,
            source,
            "".into(),
            Default::default(),
            table! {},
        )
        .await?;
    assert!(!client.routes(Message::via(&first, "a.b", "m")).await?);
    Ok(())
}

#[tokio::test]
async fn an_alternate_exchange_gets_only_what_no_binding_matches() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let alternate = client.exchange("fanout", table! {}).await?;
    let leftovers = client.bound_queue(&alternate, "").await?;
    let exchange = client
        .exchange("direct", table! { "alternate-exchange" => alternate })
        .await?;
    let known = client.bound_queue(&exchange, "known").await?;
    for key in ["known", "unknown"] {
        assert!(client.routes(Message::via(&exchange, key, key)).await?);
    }
    assert_eq!(client.drain(&known).await?, ["known"]);
    assert_eq!(client.drain(&leftovers).await?, ["unknown"]);
    Ok(())
}

#[tokio::test]
async fn cc_and_bcc_add_keys_and_only_cc_is_delivered() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let to = client.queue(table! {}).await?;
    let (cc, bcc) = (
        client.queue(table! {}).await?,
        client.queue(table! {}).await?,
    );
    let headers = table! { "CC" => [cc.as_str(), to.as_str()], "BCC" => [bcc.as_str()] };
    client
        .publish(Message::to(&to, "m").headers(headers))
        .await?;
    for queue in [&to, &cc, &bcc] {
        let copy = client.get(queue).await?;
        assert_eq!(copy.routing_key.as_str(), to);
        assert!(copy.header("CC").is_some());
        assert_eq!(copy.header("BCC"), None);
        assert_eq!(client.depth(queue).await?, 0);
    }
    Ok(())
}

#[tokio::test]
async fn direct_reply_to_reaches_the_requester_without_a_queue() -> Result<()> {
    let (broker, client) = TestBroker::with_client().await?;
    const REPLY_TO: &str = "amq.rabbitmq.reply-to";
    let server = broker.client().await?;
    let requests = server.queue(table! {}).await?;
    let mut replies = client
        .consume_with(REPLY_TO, table! {}, |o| o.no_ack = true)
        .await?;
    client
        .publish(Message::to(&requests, "ping").with(|p| p.with_reply_to(REPLY_TO.into())))
        .await?;

    let request = server.get(&requests).await?;
    let address = request
        .properties
        .reply_to()
        .as_ref()
        .context("no reply-to")?;
    assert!(address.as_str().starts_with("amq.rabbitmq.reply-to."));
    server.fill(address.as_str(), ["pong"]).await?;
    assert_eq!(replies.next().await?.label()?, "pong");
    Ok(())
}
