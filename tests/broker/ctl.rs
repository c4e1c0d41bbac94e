//! `leveret ctl` against a broker.

mod messages;

use std::process::Output;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::pki::{Authority, ServerFiles};
use crate::support::*;

struct Ctl {
    broker: Served,
    url: String,
}

fn leveret() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_leveret"));
    command.env_clear().kill_on_drop(true);
    command
}

async fn finish(command: &mut Command) -> Result<Output> {
    Ok(within_deadline("the command", command.output()).await??)
}

impl Ctl {
    async fn start() -> Result<Self> {
        let broker = Served::start("").await?;
        let url = format!("http://{}", broker.addr("http")?);
        Ok(Self { broker, url })
    }

    async fn client(&self) -> Result<Client> {
        Client::connect(self.broker.addr("amqp")?).await
    }

    fn command(&self, line: &str) -> Command {
        let mut command = leveret();
        command
            .env("LEVERET_URL", &self.url)
            .arg("ctl")
            .args(line.split(' '));
        command
    }

    /// Gives the standard output of a command that must succeed.
    async fn run(&self, line: &str) -> Result<String> {
        let output = finish(&mut self.command(line)).await?;
        anyhow::ensure!(output.status.success(), "{line}: {output:?}");
        Ok(String::from_utf8(output.stdout)?)
    }

    async fn json(&self, line: &str) -> Result<Value> {
        Ok(serde_json::from_str(
            &self.run(&format!("{line} --formatter json")).await?,
        )?)
    }

    async fn fails(&self, line: &str, cause: &str) -> Result<()> {
        let output = finish(&mut self.command(line)).await?;
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && said.contains(cause),
            "{line}: {output:?}"
        );
        Ok(())
    }

    /// Each row is a command, a listing, and what that then prints.
    async fn check(&self, steps: &[(&str, &str, &str)]) -> Result<()> {
        for (line, listing, expected) in steps {
            self.run(line).await?;
            assert_eq!(
                self.run(&format!("-s {listing}")).await?,
                *expected,
                "after {line}"
            );
        }
        Ok(())
    }
}

#[tokio::test]
async fn users_keep_what_a_verb_does_not_name() -> Result<()> {
    let ctl = Ctl::start().await?;
    let addr = ctl.broker.addr("amqp")?;
    let gets_in = async |password| {
        Client::connect_to_url(&format!("amqp://ann:{password}@{addr}/a%2Fb"))
            .await
            .is_ok()
    };
    let password = tempfile::NamedTempFile::new()?;
    std::fs::write(&password, "first\r\n")?;
    let mut adding = ctl.command("add_user ann");
    assert!(adding.stdin(password.reopen()?).status().await?.success());
    for line in [
        "add_vhost a/b",
        "set_permissions -p a/b ann .* .* .*",
        "set_user_tags ann monitoring",
    ] {
        ctl.run(line).await?;
    }
    ctl.fails("add_user ann other", "already exists").await?;
    assert!(gets_in("first").await);
    ctl.run("change_password ann second").await?;
    assert!(gets_in("second").await && !gets_in("first").await);
    ctl.run("clear_password ann").await?;
    assert!(!gets_in("second").await);
    assert_eq!(
        ctl.run("list_users").await?,
        "user\ttags\nann\t[monitoring]\nguest\t[administrator]\n"
    );
    ctl.run("delete_user ann").await?;
    ctl.fails("change_password ann third", "there is no user")
        .await
}

#[tokio::test]
#[rustfmt::skip]
async fn what_is_set_is_listed_until_it_is_cleared() -> Result<()> {
    let ctl = Ctl::start().await?;
    ctl.run("add_user ann x").await?;
    ctl.check(&[
        ("add_vhost v --description mine --tags a,b", "list_vhosts name tags", "/\t[]\nv\t[a, b]\n"),
        ("set_permissions_globally ann c w r", "list_user_permissions ann", "/\tc\tw\tr\nv\tc\tw\tr\n"),
        ("clear_permissions ann", "list_permissions", "guest\t.*\t.*\t.*\n"),
        ("set_topic_permissions -p v ann amq.topic w r", "list_topic_permissions -p v", "ann\tamq.topic\tw\tr\n"),
        ("clear_topic_permissions -p v ann amq.topic", "list_user_topic_permissions ann", ""),
        (r#"set_policy p ^q {"max-length":1} --priority -2"#, "list_policies", "/\tp\t^q\tall\t{\"max-length\":1}\t-2\n"),
        ("clear_policy p", "list_policies", ""),
        (r#"set_operator_policy p ^q {"expires":9}"#, "list_operator_policies", "/\tp\t^q\tqueues\t{\"expires\":9}\t0\n"),
        ("clear_operator_policy p", "list_operator_policies", ""),
        (r#"set_vhost_limits {"max-queues":1}"#, "list_vhost_limits", "/\t{\"max-queues\":1}\n"),
        (r#"set_vhost_limits {"max-connections":2}"#, "list_vhost_limits --global", "/\t{\"max-connections\":2}\n"),
        ("clear_vhost_limits", "list_vhost_limits", ""),
        (r#"set_parameter vhost-limits limits {"max-queues":3}"#, "list_parameters", "vhost-limits\tlimits\t{\"max-queues\":3}\n"),
        ("clear_parameter vhost-limits limits", "list_parameters", ""),
        (r#"set_user_limits ann {"max-channels":1,"max-connections":2}"#, "list_user_limits --user ann", "ann\t{\"max-channels\":1,\"max-connections\":2}\n"),
        ("clear_user_limits ann max-channels", "list_user_limits", "ann\t{\"max-connections\":2}\n"),
        ("delete_vhost v", "list_vhosts", "/\n"),
    ]).await?;
    ctl.run("set_global_parameter colour [1]").await?;
    assert!(ctl.run("list_global_parameters").await?.contains("\ncolour\t[1]\n"));
    ctl.run("clear_global_parameter colour").await?;
    ctl.fails("clear_global_parameter colour", "HTTP 404").await?;
    ctl.fails(r#"set_policy p . {"max-length":"x"}"#, "max-length").await?;
    ctl.fails(r#"set_vhost_limits {"max-connections":1,"max-ques":1}"#, "max-ques").await?;
    assert_eq!(ctl.run("-s list_vhost_limits").await?, "");
    Ok(())
}

#[tokio::test]
async fn queues_are_listed_purged_and_deleted() -> Result<()> {
    let ctl = Ctl::start().await?;
    let client = ctl.client().await?;
    client
        .queue_declare("jobs".into(), DURABLE, table! {})
        .await?;
    client.fill("jobs", ["a", "b"]).await?;
    assert_eq!(ctl.run("list_queues").await?, "name\tmessages\njobs\t2\n");
    assert_eq!(
        ctl.run("list_queues --formatter pretty_table messages name")
            .await?,
        "messages  name\n2         jobs\n"
    );
    assert_eq!(
        ctl.json("list_queues name,policy message_stats.publish")
            .await?,
        json!([{ "name": "jobs", "policy": null, "message_stats.publish": 2 }])
    );
    assert_eq!(
        ctl.run("-s list_bindings").await?,
        "\texchange\tjobs\tqueue\tjobs\t{}\n"
    );
    assert!(
        ctl.run("list_exchanges")
            .await?
            .contains("\namq.topic\ttopic\n")
    );
    ctl.fails("list_queues name mesages", r#"no column "mesages""#)
        .await?;
    ctl.fails("list_queues -p nowhere", "HTTP 404").await?;
    ctl.fails("delete_queue jobs --if-empty", "HTTP 400")
        .await?;
    ctl.check(&[
        ("purge_queue jobs", "list_queues", "jobs\t0\n"),
        ("delete_queue jobs --if-empty", "list_queues", ""),
    ])
    .await
}

#[tokio::test]
async fn a_name_cannot_command_the_terminal_or_forge_a_row() -> Result<()> {
    let ctl = Ctl::start().await?;
    let name = "a\x1b[2J\tb\u{9b}\u{202e}";
    let client = ctl.client().await?;
    client
        .queue_declare(name.into(), DURABLE, table! {})
        .await?;
    client.fill(name, ["m"]).await?;
    let shown = r"a\u{1b}[2J\tb\u{9b}\u{202e}";
    assert_eq!(ctl.run("-s list_queues name").await?, format!("{shown}\n"));
    let json = ctl.run("list_queues name --formatter json").await?;
    assert!(!json.contains(['\x1b', '\u{9b}']));
    assert_eq!(serde_json::from_str::<Value>(&json)?[0]["name"], name);
    ctl.fails(
        &format!("delete_queue --if-empty {name}"),
        &format!("queue '{shown}'"),
    )
    .await
}

#[tokio::test]
async fn connections_are_listed_and_closed_with_the_reason() -> Result<()> {
    let ctl = Ctl::start().await?;
    for how in [
        "close_all_connections",
        "close_all_user_connections guest",
        "close_connection",
    ] {
        let mut wire = Wire::open(ctl.broker.addr("amqp")?).await?;
        assert!(
            ctl.run("-s list_connections")
                .await?
                .starts_with("guest\t127.0.0.1\t")
        );
        assert!(
            ctl.run("-s list_channels")
                .await?
                .ends_with("(1)\tguest\t0\t0\n")
        );
        let mut command = ctl.command(how);
        if how == "close_connection" {
            command.arg(ctl.run("-s list_connections name").await?.trim_end());
        }
        assert!(finish(command.arg("for repairs")).await?.status.success());
        let (code, text) = wire.connection_close().await?;
        assert!(code == 320 && text.contains("for repairs"), "{text}");
    }
    Ok(())
}

#[tokio::test]
async fn routes_and_settings_are_explained() -> Result<()> {
    let ctl = Ctl::start().await?;
    let client = ctl.client().await?;
    let arguments = table! { "x-max-length" => 5000, "x-mesage-ttl" => 1 };
    client
        .queue_declare("jobs".into(), DURABLE, arguments)
        .await?;
    client
        .queue_bind(
            "jobs".into(),
            "amq.headers".into(),
            "".into(),
            Default::default(),
            table! { "a" => "b" },
        )
        .await?;
    let _consumer = client
        .basic_consume("jobs".into(), "mine".into(), Default::default(), table! {})
        .await?;
    ctl.run(r#"set_policy cap ^jobs {"max-length":1000}"#)
        .await?;
    assert_eq!(
        ctl.run(r#"-s route amq.headers --headers {"a":"b"}"#)
            .await?,
        "reaches queue\tjobs\n"
    );
    assert_eq!(ctl.json("route amq.headers").await?["routed"], false);
    assert_eq!(ctl.json("route  jobs").await?["queues"], json!(["jobs"]));
    let output = finish(&mut ctl.command("-s queue_settings jobs")).await?;
    assert_eq!(
        String::from_utf8(output.stdout)?,
        "x-max-length\t1000\tpolicy cap\ttrue\t5000 from argument\n"
    );
    assert!(String::from_utf8(output.stderr)?.contains("x-mesage-ttl"));
    assert_eq!(ctl.json("list_consumers").await?[0]["queue_name"], "jobs");
    Ok(())
}

#[tokio::test]
async fn definitions_move_from_one_broker_to_another() -> Result<()> {
    let (from, to, dir) = (
        Ctl::start().await?,
        Ctl::start().await?,
        tempfile::TempDir::new()?,
    );
    let file = dir.path().join("definitions.json");
    let file = file.display();
    from.run("add_vhost shop").await?;
    from.run(&format!("export_definitions {file}")).await?;
    assert!(
        to.run(&format!("import_definitions {file} --dry-run"))
            .await?
            .contains("shop")
    );
    assert_eq!(to.run("-s list_vhosts").await?, "/\n");
    to.check(&[(
        &format!("import_definitions {file}"),
        "list_vhosts",
        "/\nshop\n",
    )])
    .await?;
    to.fails("import_definitions Cargo.toml", "nothing was imported")
        .await?;
    to.fails("import_definitions missing.json", "missing.json")
        .await
}

#[tokio::test]
async fn limits_raise_and_end_alarms_that_status_shows() -> Result<()> {
    let ctl = Ctl::start().await?;
    ctl.run("set_cluster_name shop").await?;
    for (line, alarms) in [
        ("set_disk_free_limit 900000TB", "disk"),
        ("set_vm_memory_high_watermark absolute 1kB", "memory, disk"),
        ("set_disk_free_limit mem_relative 0", "memory"),
        ("set_vm_memory_high_watermark 0.9", "none"),
    ] {
        ctl.run(line).await?;
        let status = ctl.run("status").await?;
        assert!(
            status.contains(&format!("\nAlarms\t{alarms}\n")) && status.contains("cluster shop\n"),
            "{status}"
        );
        assert_eq!(ctl.run("check_alarms").await.is_ok(), alarms == "none");
    }
    ctl.fails("set_disk_free_limit plenty", "disk_free_limit")
        .await
}

#[tokio::test]
async fn probes_need_no_login_and_fail_without_a_broker() -> Result<()> {
    let mut ctl = Ctl::start().await?;
    ctl.run("--login nobody ping").await?;
    ctl.run("--login nobody await_startup").await?;
    ctl.fails("--login nobody status", "HTTP 401").await?;
    // A listener of ours that never answers, as the freed port could become another test's.
    let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    ctl.url = format!("http://{}", silent.local_addr()?);
    ctl.fails("ping -t 1", "no answer from 127.0.0.1:").await?;
    ctl.fails("await_startup -t 1", "not ready").await
}

#[tokio::test]
async fn https_checks_the_server_and_shows_a_client_certificate() -> Result<()> {
    let authority = Authority::new()?;
    let (files, own, strangers) = (
        ServerFiles::new(&authority)?,
        ServerFiles::new(&authority)?,
        ServerFiles::new(&Authority::new()?)?,
    );
    let settings =
        "management.ssl.port = 0\nmanagement.ssl.verify = verify_peer\ndefault_pass = p@ss\n";
    let broker = Served::start(&(files.settings("management.ssl") + settings)).await?;
    let url = format!("https://guest:p%40ss@{}", broker.addr("https")?);
    let ctl = Ctl { broker, url };
    let [ca, cert, key] = ["ca", "cert", "key"].map(|name| own.path(name).display().to_string());
    let shown = format!("--cert-file {cert} --key-file {key}");
    assert_eq!(
        ctl.run(&format!("-s list_vhosts --ca-file {ca} {shown}"))
            .await?,
        "/\n"
    );
    ctl.fails(&format!("ping --ca-file {ca}"), "no answer")
        .await?;
    ctl.fails(
        &format!("ping --ca-file {} {shown}", strangers.path("ca").display()),
        "UnknownIssuer",
    )
    .await
}

#[tokio::test]
async fn completions_know_the_verbs() -> Result<()> {
    for shell in ["bash", "zsh", "fish"] {
        let output = finish(leveret().args(["completions", shell])).await?;
        assert!(
            output.status.success() && String::from_utf8(output.stdout)?.contains("purge_queue")
        );
    }
    Ok(())
}

#[tokio::test]
async fn stream_groups_are_set_listed_and_removed() -> Result<()> {
    let ctl = Ctl::start().await?;
    let client = ctl.client().await?;
    client
        .declare("s", DURABLE, table! { "x-queue-type" => "stream" })
        .await?;
    client.queue(table! {}).await?;
    client.fill("s", 0..5).await?;
    ctl.check(&[
        (
            "set_stream_group s a 2",
            "list_stream_groups",
            "s\ta\t2\t3\t0\t0\n",
        ),
        (
            "set_stream_group s a next",
            "list_stream_groups s",
            "s\ta\t5\t0\t0\t0\n",
        ),
        ("delete_stream_group s a", "list_stream_groups", ""),
    ])
    .await?;
    ctl.fails("set_stream_group s a soon", "offset").await?;
    ctl.fails("list_stream_groups missing", "404").await
}
