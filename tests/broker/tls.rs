//! TLS listeners, client certificates, and replacing certificates.

use std::fs;
use std::net::SocketAddr;

use leveret_codec::{BasicConsume, ConnectionStartOk, Method, PROTOCOL_HEADER};
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::pki::{Authority, ServerFiles, TlsClient};
use crate::support::*;

async fn start(files: &ServerFiles, more: &str) -> Result<Served> {
    let files = files.settings("ssl_options");
    Served::start(&format!("listeners.ssl.1 = 127.0.0.1:0\n{files}{more}")).await
}

async fn open(client: &TlsClient, addr: SocketAddr) -> Result<Wire> {
    Wire::over(client.connect(addr).await?).log_in().await
}

#[tokio::test]
async fn the_load_generator_gets_every_message_intact_over_tls() -> Result<()> {
    let files = ServerFiles::new(&Authority::new()?)?;
    let broker = start(&files, "").await?;
    let url = format!("--url=amqps://{}", broker.addr("amqp/ssl")?);
    for workload in [
        "acked --count 20000",
        "16mib --count 2",
        "durable-one --count 20",
        "connections --count 3",
    ] {
        let mut perf = Command::new(env!("CARGO_BIN_EXE_leveret"));
        perf.args(["perf", &url, "--ca-file"])
            .arg(files.path("ca"))
            .args(workload.split(' '));
        let output = within_deadline(workload, perf.kill_on_drop(true).output()).await??;
        assert!(output.status.success(), "{workload}: {output:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_consumer_that_reads_late_and_never_writes_gets_the_last_byte() -> Result<()> {
    const COUNT: usize = 200;
    let authority = Authority::new()?;
    let files = ServerFiles::new(&authority)?;
    let broker = start(&files, "").await?;
    let client = Client::connect(broker.addr("amqp")?).await?;
    let queue = client.queue(table! {}).await?;
    let mut consumer = open(&authority.client(None)?, broker.addr("amqp/ssl")?).await?;
    consumer
        .send(
            1,
            BasicConsume {
                queue: &queue,
                no_ack: true,
                ..Default::default()
            },
        )
        .await?;
    consumer.next_method().await?;
    // Far more than the sockets hold. The small one at the end shows that all before it came.
    let large = "x".repeat(100_000);
    client
        .fill(
            &queue,
            std::iter::repeat_n(&*large, COUNT - 1).chain(["last"]),
        )
        .await?;
    for tag in 1..=COUNT as u64 {
        let method = consumer.next_method().await?;
        assert!(
            matches!(method, Method::BasicDeliver(deliver) if deliver.delivery_tag == tag),
            "{method:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_stop_says_320_and_ends_the_tls_stream_properly() -> Result<()> {
    let authority = Authority::new()?;
    let files = ServerFiles::new(&authority)?;
    let mut broker = start(&files, "handshake_timeout = 600000").await?;
    let _unspoken = Wire::connect(broker.addr("amqp/ssl")?).await?;
    let mut wire = open(&authority.client(None)?, broker.addr("amqp/ssl")?).await?;
    broker.process.signal(Signal::TERM)?;
    assert_eq!(wire.connection_close().await?.0, 320);
    wire.send(0, leveret_codec::ConnectionCloseOk {}).await?;
    // Without a close_notify this is an error.
    assert_eq!(wire.read_to_end().await?, b"");
    assert!(broker.process.exit_status().await?.success());
    Ok(())
}

#[tokio::test]
async fn only_clients_that_the_authority_vouches_for_get_in() -> Result<()> {
    let authority = Authority::new()?;
    let (near, files) = (authority.intermediate()?, ServerFiles::new(&authority)?);
    let far = near.intermediate()?;
    for (is_required, more) in [
        (true, ""),
        (false, "ssl_options.fail_if_no_peer_cert = false"),
    ] {
        let settings = format!("ssl_options.verify = verify_peer\nssl_options.depth = 1\n{more}");
        let broker = start(&files, &settings).await?;
        let addr = broker.addr("amqp/ssl")?;
        let gets_in = async |issuer: &Authority, chain: &[&Authority]| -> Result<bool> {
            let client = authority.client(Some((&issuer.issue("client")?, chain)))?;
            Ok(open(&client, addr).await.is_ok())
        };
        assert!(gets_in(&authority, &[]).await?);
        assert!(gets_in(&near, &[&near, &authority]).await?);
        assert!(!gets_in(&far, &[&far, &near]).await?);
        assert!(!gets_in(&Authority::new()?, &[]).await?);
        assert_eq!(
            open(&authority.client(None)?, addr).await.is_err(),
            is_required
        );
    }
    Ok(())
}

#[tokio::test]
async fn external_logs_in_the_user_that_the_chosen_field_names() -> Result<()> {
    let authority = Authority::new()?;
    let files = ServerFiles::new(&authority)?;
    let identity = authority.issue("billing, east")?;
    let by_san = "ssl_cert_login_from = subject_alternative_name";
    for (settings, user, shows_certificate, gets_in) in [
        ("", r"CN=billing\, east,O=Shop", true, true),
        ("", r"CN=billing\, east,O=Shop", false, false),
        ("", "billing, east", true, false),
        (
            "ssl_cert_login_from = common_name",
            "billing, east",
            true,
            true,
        ),
        (by_san, "localhost", true, true),
        (
            &format!("{by_san}\nssl_cert_login_san_type = ip"),
            "127.0.0.1",
            true,
            true,
        ),
        (
            &format!("{by_san}\nssl_cert_login_san_index = 1"),
            "localhost",
            true,
            false,
        ),
    ] {
        let always = "ssl_options.verify = verify_peer\nssl_options.fail_if_no_peer_cert = false\nauth_mechanisms.1 = EXTERNAL";
        let broker = start(
            &files,
            &format!("{always}\ndefault_user = {user}\n{settings}"),
        )
        .await?;
        let client = authority.client(shows_certificate.then_some((&identity, &[])))?;
        let mut wire = Wire::over(client.connect(broker.addr("amqp/ssl")?).await?);
        wire.write(&PROTOCOL_HEADER).await?;
        wire.next_method().await?;
        wire.send(
            0,
            ConnectionStartOk {
                mechanism: "EXTERNAL",
                locale: "en_US",
                ..Default::default()
            },
        )
        .await?;
        let is_tuned = matches!(wire.next_method().await, Ok(Method::ConnectionTune(_)));
        assert_eq!(is_tuned, gets_in, "{user} with {settings:?}");
    }
    Ok(())
}

#[tokio::test]
async fn versions_and_ciphers_limit_what_is_agreed() -> Result<()> {
    let authority = Authority::new()?;
    let files = ServerFiles::new(&authority)?;
    for (version, cipher, agreed) in [
        (
            "tlsv1.2",
            "ECDHE-ECDSA-CHACHA20-POLY1305",
            "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256",
        ),
        (
            "tlsv1.2",
            "ECDHE-ECDSA-AES128-GCM-SHA256",
            "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
        ),
        (
            "tlsv1.3",
            "TLS_AES_128_GCM_SHA256",
            "TLS13_AES_128_GCM_SHA256",
        ),
    ] {
        let settings = format!(
            "ssl_options.versions.1 = {version}\nssl_options.ciphers.1 = AES256-GCM-SHA384\nssl_options.ciphers.2 = {cipher}"
        );
        let broker = start(&files, &settings).await?;
        let stream = authority
            .client(None)?
            .connect(broker.addr("amqp/ssl")?)
            .await?;
        let suite = stream.get_ref().1.negotiated_cipher_suite();
        assert_eq!(suite.and_then(|suite| suite.suite().as_str()), Some(agreed));
    }
    Ok(())
}

#[tokio::test]
async fn an_intermediate_in_the_authorities_file_completes_the_servers_chain() -> Result<()> {
    let root = Authority::new()?;
    let intermediate = root.intermediate()?;
    let files = ServerFiles::new(&intermediate)?;
    let bundle = format!("\u{feff}{}{}", intermediate.pem(), root.pem());
    fs::write(files.path("ca"), bundle.replace('\n', "\r\n"))?;
    let broker = start(&files, "").await?;
    open(&root.client(None)?, broker.addr("amqp/ssl")?)
        .await
        .map(drop)
}

#[tokio::test]
async fn changed_files_reach_new_connections_and_bad_ones_change_nothing() -> Result<()> {
    let (old, new) = (Authority::new()?, Authority::new()?);
    let files = ServerFiles::new(&old)?;
    let broker = start(&files, "").await?;
    let addr = broker.addr("amqp/ssl")?;
    let mut earlier = open(&old.client(None)?, addr).await?;

    fs::write(files.path("cert"), new.issue("server")?.certificate.pem())?;
    broker.logged("keeping the old certificates").await?;
    open(&old.client(None)?, addr).await?;

    files.replace(&new)?;
    broker.logged("reloaded the certificates").await?;
    open(&new.client(None)?, addr).await?;
    assert!(open(&old.client(None)?, addr).await.is_err());
    earlier.send(2, leveret_codec::ChannelOpen {}).await?;
    assert!(matches!(
        earlier.next_method().await?,
        Method::ChannelOpenOk(_)
    ));
    Ok(())
}

#[tokio::test]
async fn sighup_reloads_even_unchanged_files() -> Result<()> {
    let files = ServerFiles::new(&Authority::new()?)?;
    let mut broker = start(&files, "").await?;
    broker.process.signal(Signal::HUP)?;
    broker.logged("reloaded the certificates").await?;
    broker.process.terminate().await
}

#[tokio::test]
async fn unusable_settings_stop_the_start_with_their_cause() -> Result<()> {
    let authority = Authority::new()?;
    let (files, others) = (ServerFiles::new(&authority)?, ServerFiles::new(&authority)?);
    let path = |key, files: &ServerFiles, name| {
        format!("ssl_options.{key} = {}", files.path(name).display())
    };
    for (more, cause) in [
        (
            path("keyfile", &others, "key"),
            "cannot use the certificate",
        ),
        (path("keyfile", &files, "cert"), "holds no PEM private key"),
        (path("certfile", &files, "key"), "holds no PEM certificate"),
        (path("cacertfile", &files, "missing"), "cannot read"),
        ("ssl_options.versions.1 = tlsv1.1".into(), "leave nothing"),
        (
            "ssl_options.fail_if_no_peer_cert = true".into(),
            "needs verify = verify_peer",
        ),
        (
            "management.ssl.port = 0".into(),
            "management.ssl: a TLS listener needs a certfile",
        ),
    ] {
        let error = start(&files, &more).await.err().context("it started")?;
        assert!(format!("{error:#}").contains(cause), "{error:#}");
    }
    Ok(())
}

#[tokio::test]
async fn the_api_and_the_metrics_are_served_over_tls() -> Result<()> {
    let authority = Authority::new()?;
    let files = ServerFiles::new(&authority)?;
    let settings = ["management.ssl", "prometheus.ssl"]
        .map(|prefix| format!("{prefix}.port = 0\n{}", files.settings(prefix)));
    let broker = Served::start(&settings.concat()).await?;
    for (protocol, path) in [("https", "/health"), ("https/prometheus", "/metrics")] {
        let mut stream = authority
            .client(None)?
            .connect(broker.addr(protocol)?)
            .await?;
        stream
            .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
            .await?;
        let mut response = String::new();
        within_deadline("the response", stream.read_to_string(&mut response)).await??;
        assert!(response.starts_with("HTTP/1.0 200 "), "{response}");
    }
    Ok(())
}
