//! `x-max-length`, `x-max-length-bytes` and the three overflow modes.

use crate::support::*;

/// Offers three messages to a queue with room for two, by count and then by bytes.
async fn overflow(mode: &str, acks: [bool; 3], kept: [&str; 2], dead: &[&str]) -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    for (limit, room) in [("x-max-length", 2), ("x-max-length-bytes", 4)] {
        let graveyard = client.queue(table! {}).await?;
        let arguments = table! { limit => room, "x-overflow" => mode; dead_letters_to(&graveyard) };
        let queue = client.queue(arguments).await?;
        let messages = ["aa", "bb", "cc"].map(|label| Message::to(&queue, label));
        assert_eq!(client.offer(messages).await?, acks, "{limit}");
        assert_eq!(client.drain(&queue).await?, kept, "{limit}");
        for &label in dead {
            let letter = client.get(&graveyard).await?;
            assert_eq!(letter.label()?, label);
            assert_eq!(letter.deaths()?, [format!("{queue} maxlen 1")]);
        }
        assert_eq!(client.depth(&graveyard).await?, 0);
    }
    Ok(())
}

#[tokio::test]
async fn drop_head_dead_letters_the_oldest() -> Result<()> {
    overflow("drop-head", [true; 3], ["bb", "cc"], &["aa"]).await
}

#[tokio::test]
async fn reject_publish_nacks_the_newest() -> Result<()> {
    overflow("reject-publish", [true, true, false], ["aa", "bb"], &[]).await
}

#[tokio::test]
async fn reject_publish_dlx_also_dead_letters_the_newest() -> Result<()> {
    overflow(
        "reject-publish-dlx",
        [true, true, false],
        ["aa", "bb"],
        &["cc"],
    )
    .await
}

#[tokio::test]
async fn unacknowledged_messages_do_not_count_toward_the_limit() -> Result<()> {
    let (_broker, client) = TestBroker::with_client().await?;
    let queue = client
        .queue(table! { "x-max-length" => 1, "x-overflow" => "reject-publish" })
        .await?;
    client.fill(&queue, ["held"]).await?;
    client.get(&queue).await?;
    assert_eq!(
        client
            .offer(["a", "b"].map(|label| Message::to(&queue, label)))
            .await?,
        [true, false]
    );
    Ok(())
}
