use super::*;

const CLEAN: &str = "\
listeners.tcp.default = 0.0.0.0:5673
management.tcp.ip = ::1
management.tcp.port = 8080
max_message_size = 2MiB
handshake_timeout = 1500
heartbeat = 0
frame_max = 4096
channel_max = 16
journal.file_size = 1MB
message_memory = 64Ki
";

fn load(content: impl AsRef<[u8]>) -> Result<Config, ConfigError> {
    load_with_notes(content).map(|(config, _)| config)
}

fn load_with_notes(content: impl AsRef<[u8]>) -> Result<(Config, Vec<String>), ConfigError> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("leveret.conf");
    std::fs::write(&path, content).unwrap();
    let mut config = Config::new("data");
    config.apply_files(&[path]).map(|notes| (config, notes))
}

#[test]
fn every_key_sets_its_field() {
    let expected = Config {
        data_dir: "data".into(),
        amqp: vec!["0.0.0.0:5673".parse().unwrap()],
        http: "[::1]:8080".parse().ok(),
        metrics: None,
        max_message_size: 2_097_152,
        handshake_timeout: Duration::from_millis(1500),
        heartbeat: 0,
        frame_max: 4096,
        channel_max: 16,
        journal_file_size: 1_000_000,
        message_memory: 65_536,
        ..Config::new("data")
    };
    assert_eq!(load(CLEAN).unwrap(), expected);
}

#[test]
fn untidy_files_read_as_the_clean_one() {
    let utf16 = format!("\u{feff}{CLEAN}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let untidy: [Vec<u8>; _] = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace('\n', " # a = b\n\n\t# comment\n  ").into(),
        CLEAN
            .replace(" = ", "='")
            .replace('\n', "' # comment\n")
            .into(),
        CLEAN.replace(" = ", "\t= \"").replace('\n', "\"\n").into(),
        CLEAN.trim_end().to_uppercase().into(),
        [b"# caf\xe9\nheartbeat = 5\n", CLEAN.as_bytes()].concat(),
        utf16,
    ];
    for (number, content) in untidy.iter().enumerate() {
        assert_eq!(
            load(content).unwrap(),
            load(CLEAN).unwrap(),
            "file {number}"
        );
    }
}

#[test]
fn listener_is_a_port_or_an_address() {
    for (value, expected) in [
        ("1", "127.0.0.1:1"),
        (":::1", "[::]:1"),
        ("[::1]:2", "[::1]:2"),
    ] {
        let config = load(format!("listeners.tcp.1 = {value}")).unwrap();
        assert_eq!(config.amqp[0].to_string(), expected);
    }
}

#[test]
fn bad_line_is_named_with_its_cause() {
    for (line, cause) in [
        (
            "hartbeat = 5",
            r#"unknown key "hartbeat"; the nearest is "heartbeat""#,
        ),
        (
            "listener.tcp.default = 5672",
            r#"unknown key "listener.tcp.default"; the nearest is "listeners.tcp.default""#,
        ),
        (
            "heartbeat = 65536",
            r#"heartbeat must be a whole number of seconds from 0 to 65535, not "65536""#,
        ),
        ("heartbeat =", "heartbeat must be"),
        ("heartbeat 5", "expected key = value"),
        ("heartbeat = '5", "the value has no closing quote"),
        ("heartbeat = '5' 6", "unexpected"),
        ("message_memory = 1.5GB", "message_memory must be"),
        ("message_memory = 99999999999TB", "message_memory must be"),
        (
            "management.tcp.ip = \x1b[2J",
            r#"management.tcp.ip must be an IP address, not "\u{1b}[2J""#,
        ),
        (
            "ssl_options.verfy = verify_peer",
            r#"unknown key "ssl_options.verfy"; the nearest is "ssl_options.verify""#,
        ),
        (
            "net_tiktime = 1",
            r#"unknown key "net_tiktime"; the nearest is "net_ticktime""#,
        ),
        (
            "auth_backends.1 = ldap",
            r#""auth_backends.1" is a security setting"#,
        ),
        (
            "management.ssl.password = x",
            r#""management.ssl.password" is a security setting"#,
        ),
        (
            "ssl_options.crl_check = peer",
            r#""ssl_options.crl_check" is a security setting"#,
        ),
        (
            "auth_oauth2.issuer =",
            r#""auth_oauth2.issuer" is a security setting"#,
        ),
        (
            "default_pass = $(NOT_A_VARIABLE)",
            r#"the variable "NOT_A_VARIABLE" is not set"#,
        ),
        (
            "default_pass = encrypted:abc",
            "encrypted values are not supported",
        ),
        (
            "vm_memory_high_watermark.relative = 60",
            "vm_memory_high_watermark.relative must be",
        ),
        (
            "disk_free_limit.relative = NaN",
            "disk_free_limit.relative must be",
        ),
    ] {
        let error = load(format!("listeners.tcp.a = 1\r\n\r\n{line}"))
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(&format!("leveret.conf:3: {cause}")),
            "{error}"
        );
    }
}

#[test]
fn fields_set_directly_are_held_to_the_same_limits() {
    let mut config = Config::new("data");
    config.validate().unwrap();
    config.journal_file_size = 65_535;
    let error = config.validate().unwrap_err().to_string();
    assert!(error.starts_with("journal.file_size must be"), "{error}");
}

#[test]
fn metrics_follow_the_http_address_unless_given() {
    let mut config = Config::new("data");
    assert_eq!(config.metrics_addr(), "127.0.0.1:15692".parse().ok());
    config = config.on_free_ports();
    assert_eq!(config.metrics_addr(), config.http);
    config.http = "127.0.0.1:65530".parse().ok();
    assert!(config.validate().is_err());
    config.metrics = "127.0.0.1:1".parse().ok();
    assert_eq!(config.metrics_addr(), config.metrics);
    config.validate().unwrap();
}

#[test]
fn a_production_file_of_rabbitmq_loads_with_a_note_on_each_line_that_differs() {
    let (config, notes) =
        load_with_notes(include_str!("../../tests/fixtures/rabbitmq.conf")).unwrap();
    config.validate().unwrap();
    let noted = Vec::from_iter(notes.iter().filter_map(|note| note.split(':').nth(1)));
    assert_eq!(noted, ["3", "26", "27", "28", "29", "30"], "{notes:#?}");
    assert!(notes[0].contains("loopback only") && notes[1].contains("internals"));
    assert!(notes[5].contains("does not support"));

    assert_eq!(config.amqp, []);
    assert_eq!(format!("{:?}", config.amqps), "[127.0.0.1:5671, [::]:5681]");
    assert_eq!(
        (config.http, config.https),
        (None, "0.0.0.0:15671".parse().ok())
    );
    assert_eq!(config.metrics_addr(), "0.0.0.0:15692".parse().ok());
    assert!(config.amqp_tls.verify_peer && !config.http_tls.verify_peer);
    assert_eq!(config.amqp_tls.versions, [TlsVersion::V1_2]);
    assert_eq!(
        config.auth_mechanisms,
        [AuthMechanism::External, AuthMechanism::Plain]
    );
    assert_eq!(config.cert_login.from, LoginField::CommonName);
    assert_eq!(config.default_pass.expose(), "s3cret #1");
    assert_eq!(config.default_user_tags, ["monitoring"]);
    assert_eq!(config.default_permissions.write, r"^orders\.");
    assert_eq!(config.loopback_users, ["guest", "Backup"]);
    assert_eq!(config.memory_limit, ResourceLimit::Absolute(2 << 30));
    assert_eq!(config.disk_free_limit.bytes(1000), 1500);
    assert_eq!(config.channel_max, u16::MAX);
    assert_eq!(
        (config.log_level, config.log_json),
        (LevelFilter::WARN, true)
    );
}

#[test]
fn http_stays_beside_https_only_if_it_is_asked_for() {
    let config =
        load("management.tcp.port = 1\nmanagement.ssl.port = 2\nprometheus.ssl.port = 3").unwrap();
    let listeners = [
        config.http,
        config.https,
        config.metrics_https,
        config.metrics_addr(),
    ];
    assert_eq!(
        listeners.map(|each| each.map(|address| address.port())),
        [Some(1), Some(2), Some(3), None]
    );
}

#[test]
fn a_certificate_alone_moves_http_to_tls() {
    let config = load("management.ssl.certfile = a\nprometheus.ssl.certfile = b").unwrap();
    assert_eq!((config.http, config.metrics_addr()), (None, None));
    assert_eq!(config.https, "127.0.0.1:15671".parse().ok());
    assert_eq!(config.metrics_https, "127.0.0.1:15691".parse().ok());
}

#[test]
fn a_directory_is_read_in_order_as_one_file_and_an_error_changes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name, content: &str| std::fs::write(directory.path().join(name), content).unwrap();
    let secret = directory.path().join("secret");
    write("secret", "from a file\n");
    write(
        "20.conf",
        &format!(
            "listeners.tcp.a = 3\ndefault_pass = $(<{})",
            secret.display()
        ),
    );
    write(
        "10.conf",
        "listeners.tcp.a = 1\nlisteners.tcp.b = 2\ncluster_name = a-$(CARGO_PKG_NAME)",
    );
    let mut config = Config::new("data").on_ip(Ipv4Addr::UNSPECIFIED.into());
    assert_eq!(config.apply_files(&[&directory]).unwrap(), [""; 0]);
    assert_eq!(format!("{:?}", config.amqp), "[0.0.0.0:3, 0.0.0.0:2]");
    assert_eq!(
        (config.default_pass.expose(), &*config.cluster_name),
        ("from a file", "a-leveret")
    );

    let before = config.clone();
    write("30.conf", "heartbeat = 1\nheartbeat = x\nheartbeat = 2");
    assert!(config.apply_files(&[&directory]).is_err());
    assert_eq!(config, before);
}

#[test]
fn variables_override_the_file_unless_they_are_empty() {
    let mut config = load("default_user = file\ndefault_vhost = file").unwrap();
    let password = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&password, "s3cret\r\n").unwrap();
    let variables = |name: &str| match name {
        "RABBITMQ_DEFAULT_USER" => Some("variable".into()),
        "RABBITMQ_DEFAULT_VHOST" => Some(String::new()),
        "RABBITMQ_DEFAULT_PASS_FILE" => password.path().to_str().map(String::from),
        _ => None,
    };
    apply::environment(&mut config, variables).unwrap();
    let found = [
        &*config.default_user,
        config.default_pass.expose(),
        &config.default_vhost,
    ];
    assert_eq!(found, ["variable", "s3cret", "file"]);
}

#[test]
fn a_password_is_never_shown() {
    let shown = [
        "default_pass = s3cret",
        "default_pass s3cret",
        "default_pass s3cret=",
        "default_pass = 'a's3cret",
        "default_pas = s3cret",
        "ssl_options.password = s3cret",
    ];
    for line in shown {
        let outcome = format!("{:?}", load_with_notes(line));
        assert!(!outcome.contains("s3cret"), "{outcome}");
    }
}

#[test]
fn the_default_password_is_never_open_to_other_machines() {
    for (settings, is_valid) in [
        ("listeners.tcp.1 = 0.0.0.0:1", true),
        ("loopback_users = none", true),
        ("loopback_users = none\nlisteners.tcp.1 = 0.0.0.0:1", false),
        (
            "loopback_users.guest = false\nmanagement.tcp.ip = ::",
            false,
        ),
        ("default_user = admin\nproxy_protocol = true", false),
        (
            "default_user = admin\ndefault_pass = x\nlisteners.tcp.1 = 0.0.0.0:1",
            true,
        ),
    ] {
        assert_eq!(
            load(settings).unwrap().validate().is_ok(),
            is_valid,
            "{settings}"
        );
    }
}
