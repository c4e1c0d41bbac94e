//! The archive in a real S3 service.

use std::net::{SocketAddr, TcpListener};
use std::process::Stdio;

use tokio::process::{Child, Command};

use super::crashes::{assert_whole, restore_a_backup};
use super::*;

const PORT_OPTIONS: [&str; 8] = [
    "s3.port",
    "filer.port",
    "master.port",
    "volume.port",
    "s3.port.grpc",
    "filer.port.grpc",
    "master.port.grpc",
    "volume.port.grpc",
];

struct SeaweedFs {
    dir: TempDir,
    /// One for each of `PORT_OPTIONS`.
    addrs: Vec<SocketAddr>,
    server: Option<Child>,
}

impl SeaweedFs {
    async fn with_bucket() -> Result<Self> {
        // Below the ports that the system hands out, so that they stay free while it is down.
        let first = fastrand::u16(20_000..30_000);
        let free = (first..32_000).filter_map(|port| TcpListener::bind(("127.0.0.1", port)).ok());
        let addrs = free.take(PORT_OPTIONS.len()).map(|it| it.local_addr());
        let mut service = Self {
            dir: TempDir::new()?,
            addrs: addrs.collect::<Result<_, _>>()?,
            server: None,
        };
        let login = json!({ "accessKey": "test", "secretKey": "test-secret" });
        let identity = json!({ "name": "test", "credentials": [login], "actions": ["Admin"] });
        let identities = json!({ "identities": [identity] }).to_string();
        std::fs::write(service.dir.path().join("s3.json"), identities)?;
        service.start()?;
        let filer = Http::guest(service.addrs[1]);
        let create = async || Ok(filer.ok("POST", "/buckets/history/", "").await.ok());
        eventually("the bucket", create).await?;
        Ok(service)
    }

    fn start(&mut self) -> Result<()> {
        let ports = PORT_OPTIONS.iter().zip(&self.addrs);
        let server = Command::new("weed")
            .args([
                "server",
                "-dir=.",
                "-ip=127.0.0.1",
                "-s3",
                "-s3.config=s3.json",
            ])
            .args([
                "-master.peers=none",
                "-master.telemetry=false",
                "-s3.port.iceberg=0",
            ])
            .args(["-master.volumeSizeLimitMB=64", "-volume.max=64"])
            .args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"])
            .args(ports.map(|(option, addr)| format!("-{option}={}", addr.port())))
            .current_dir(self.dir.path())
            .env("TMPDIR", self.dir.path())
            .stdout(Stdio::null())
            .stderr(std::fs::File::create(self.dir.path().join("log"))?)
            .kill_on_drop(true)
            .spawn();
        self.server = Some(server.context("cannot run `weed`")?);
        Ok(())
    }

    async fn kill(&mut self) -> Result<()> {
        Ok(self
            .server
            .take()
            .context("it is not running")?
            .kill()
            .await?)
    }
}

#[tokio::test]
async fn history_in_seaweedfs_outlasts_an_outage_and_is_searched_replayed_and_expired() -> Result<()>
{
    let mut service = SeaweedFs::with_bucket().await?;
    let settings = in_s3(service.addrs[0]) + AT_ONCE;
    let mut keeper = Keeper::with_queue(settings.clone()).await?;
    // Enough objects for a summary.
    for turn in 0..20 {
        keeper.publish_and_upload(turn * 50..turn * 50 + 50).await?;
    }
    keeper.await_metric("failing", 0.0).await?;

    service.kill().await?;
    keeper.publish(1000..1500).await?;
    keeper.await_metric("failing", 1.0).await?;
    keeper.crash().await?;
    keeper.publish(1500..2000).await?;
    assert_eq!(keeper.metric("pending_messages").await?, 1000.0);
    service.start()?;
    keeper.await_uploads().await?;
    keeper.await_metric("failing", 0.0).await?;
    assert_whole(&keeper, 2000).await?;

    let host = Keeper::start(in_s3(service.addrs[0]) + NEVER).await?;
    assert_eq!(host.history("message_id=m-123").await?, ["123"]);
    host.client.declare("again", DURABLE, table! {}).await?;
    let job = host
        .replay(json!({ "key": "k-7", "to_queue": "again" }))
        .await?;
    assert_eq!(job["state"], "done");
    assert_eq!(
        host.client.drain("again").await?,
        numbers((7..2000).step_by(10))
    );
    assert_eq!(host.api.get("archive").await?["queues"][0]["name"], QUEUE);

    keeper
        .api
        .policy(json!({ "archive-max-age": "1s" }))
        .await?;
    let count = "archive/%2F/orders/count";
    host.api
        .await_value(count, "", json!({ "count": 0 }))
        .await?;

    // This rests on the service refusing to replace an object.
    restore_a_backup(settings.replace("/a/b", "/restored")).await?;

    let stranger = Keeper::with_queue(settings.replace("test-secret", "wrong-secret")).await?;
    stranger.await_metric("failing", 1.0).await?;
    let error = stranger.api.get("archive").await?["error"].to_string();
    assert!(
        error.contains("403") && !error.contains("wrong-secret"),
        "{error}"
    );
    Ok(())
}
