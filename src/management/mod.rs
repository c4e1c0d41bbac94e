//! The HTTP interface.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

/// How long requests in progress may delay a stop.
const STOP_GRACE: Duration = Duration::from_secs(1);

/// Answers requests until `stop` is cancelled.
pub async fn serve(listener: TcpListener, stop: CancellationToken) {
    let routes = Router::new().route("/health", get(async || "ok\n"));
    let server =
        axum::serve(listener, routes).with_graceful_shutdown(stop.clone().cancelled_owned());
    let grace_ended = async {
        stop.cancelled().await;
        tokio::time::sleep(STOP_GRACE).await;
    };
    tokio::select! {
        // It retries a failed accept, so it only ever ends well.
        _ = server => {}
        () = grace_ended => {}
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;

    use super::*;

    #[tokio::test]
    async fn health_is_served_until_the_stop_which_a_stalled_client_cannot_block()
    -> anyhow::Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, stop) = (listener.local_addr()?, CancellationToken::new());
        let server = tokio::spawn(serve(listener, stop.clone()));
        let mut stalled = TcpStream::connect(address).await?;
        stalled.write_all(b"GET /hea").await?;

        let mut client = TcpStream::connect(address).await?;
        client.write_all(b"GET /health HTTP/1.0\r\n\r\n").await?;
        let mut response = String::new();
        client.read_to_string(&mut response).await?;
        assert!(response.starts_with("HTTP/1.0 200 "), "{response}");

        stop.cancel();
        tokio::time::timeout(Duration::from_secs(30), server).await??;
        Ok(())
    }
}
