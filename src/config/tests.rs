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
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("leveret.conf");
    std::fs::write(&path, content).unwrap();
    let mut config = Config::new("data");
    config.apply_file(path).map(|()| config)
}

#[test]
fn every_key_sets_its_field() {
    let expected = Config {
        data_dir: "data".into(),
        amqp: "0.0.0.0:5673".parse().unwrap(),
        http: "[::1]:8080".parse().unwrap(),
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
        assert_eq!(config.amqp.to_string(), expected);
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
            "listeners.tcp = 5672",
            r#"unknown key "listeners.tcp"; the nearest is "listeners.tcp.default""#,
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
            "listeners.tcp.b = 2",
            "only one listeners.tcp.* is supported",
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
    assert_eq!(config.metrics_addr().to_string(), "127.0.0.1:15692");
    config.http.set_port(0);
    assert_eq!(config.metrics_addr(), config.http);
    config.http.set_port(65_530);
    assert!(config.validate().is_err());
    config.metrics = Some(config.amqp);
    assert_eq!(config.metrics_addr(), config.amqp);
    config.validate().unwrap();
}
