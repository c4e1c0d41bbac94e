//! Streams and their groups over HTTP.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;

use super::start;
use crate::streams::next_second;
use crate::support::*;

#[tokio::test]
async fn a_group_is_set_by_offset_name_age_or_time() -> Result<()> {
    let (mut broker, _, client) = start("").await?;
    let stream = client.stream(table! {}).await?;
    client.append(&stream, 0..20).await?;
    let time = UNIX_EPOCH + Duration::from_secs(next_second().await?);
    client.append(&stream, 20..29).await?;
    client.append(&stream, 29..30).await?;
    // The time must then be looked up on disk.
    broker.process.terminate().await?;
    broker.start_again("").await?;

    let (api, path) = (
        super::Http::guest(broker.addr("http")?),
        format!("queues/%2F/{stream}"),
    );
    for (asked, offset) in [
        (json!(humantime::format_rfc3339(time).to_string()), 20),
        (json!(7), 7),
        (json!("8"), 8),
        (json!("first"), 0),
        (json!("last"), 29),
        (json!("next"), 30),
        (json!("1h"), 0),
    ] {
        let answer = api
            .send(
                "PUT",
                &format!("{path}/groups/a%2Fb"),
                json!({ "offset": asked }),
            )
            .await?;
        assert_eq!(answer.status, 204);
        let group = json!({ "name": "a/b", "offset": offset, "lag": 30 - offset, "missed": 0, "consumers": 0 });
        assert_eq!(api.get(&path).await?["groups"], json!([group]), "{asked}");
    }
    Ok(())
}

#[tokio::test]
async fn what_cannot_be_done_to_a_stream_is_refused_and_changes_nothing() -> Result<()> {
    let (_broker, api, client) = start("").await?;
    let (stream, queue) = (
        client.stream(table! {}).await?,
        client.queue(table! {}).await?,
    );
    client.append(&stream, 0..5).await?;
    let mut reader = client.join(&stream, 2).await?;
    reader.inbox.take(2).await?;
    let outsider = api.add_user("outsider", "management", "%2F").await?;
    api.grant("outsider", "%2F", ".*", "^$").await?;

    let get = json!({ "count": 1, "ackmode": "ack_requeue_true", "encoding": "auto" });
    let to = |offset| json!({ "offset": offset });
    for (caller, method, name, rest, body, status, reason) in [
        (
            &api,
            "PUT",
            &stream,
            "groups/g",
            to(json!(4)),
            400,
            "has a consumer",
        ),
        (
            &api,
            "DELETE",
            &stream,
            "groups/g",
            json!({}),
            400,
            "has a consumer",
        ),
        (&api, "DELETE", &stream, "groups/h", json!({}), 404, ""),
        (&api, "PUT", &stream, "groups/h", json!({}), 400, "offset"),
        (
            &api,
            "PUT",
            &stream,
            "groups/h",
            to(json!(-1)),
            400,
            "offset",
        ),
        (
            &api,
            "PUT",
            &stream,
            "groups/h",
            to(json!("soon")),
            400,
            "offset",
        ),
        (
            &api,
            "PUT",
            &queue,
            "groups/h",
            to(json!(0)),
            400,
            "not a stream",
        ),
        (
            &outsider,
            "PUT",
            &stream,
            "groups/h",
            to(json!(0)),
            401,
            "refused",
        ),
        (
            &api,
            "DELETE",
            &stream,
            "contents",
            json!({}),
            400,
            "not supported",
        ),
        (&api, "POST", &stream, "get", get, 400, "not supported"),
    ] {
        let answer = caller
            .send(method, &format!("queues/%2F/{name}/{rest}"), body)
            .await?;
        answer.assert_refusal(status, reason);
    }
    let shown = api.get(&format!("queues/%2F/{stream}")).await?;
    let group = json!({ "name": "g", "offset": 0, "lag": 5, "missed": 0, "consumers": 1 });
    assert_eq!(
        (&shown["messages"], &shown["groups"]),
        (&json!(5), &json!([group]))
    );
    assert!(
        api.get(&format!("queues/%2F/{queue}"))
            .await?
            .get("groups")
            .is_none()
    );

    reader.channel.close_channel().await?;
    api.delete(&format!("queues/%2F/{stream}/groups/g")).await?;
    assert_eq!(
        api.get(&format!("queues/%2F/{stream}")).await?["groups"],
        json!([])
    );
    Ok(())
}
