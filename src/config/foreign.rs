//! The keys of RabbitMQ that Leveret does not act on.

use super::key::matches;

const TLS_PREFIXES: [&str; 3] = ["ssl_options.", "management.ssl.", "prometheus.ssl."];

/// Ignoring one would leave the broker less guarded than its operator believes, or lock users
/// out. After `=` come the values that ask for what Leveret does anyway.
const SECURITY: &str = "
    auth_backends.*=internal,rabbit_auth_backend_internal
    auth_cache.* auth_http.* auth_ldap.* auth_oauth2.* trust_store.*
    credential_validator.validation_backend=rabbit_credential_validator_accept_everything
    credential_validator.min_length credential_validator.regexp
    password_hashing_module=rabbit_password_hashing_sha256
    default_users.*
    definitions.import_backend=local_filesystem,local definitions.https.url definitions.tls.*
    management.disable_basic_auth=false management.oauth_enabled=false management.oauth_*
    management.csp.policy management.hsts.policy management.headers.*
    management.restrictions.*=false
    management.listener.ssl=false management.listener.ssl_opts management.listener.ssl_opts.*
    management.auth_backends.*=internal,rabbit_auth_backend_internal
    http_dispatch.auth_backends.*=internal,rabbit_auth_backend_internal
    prometheus.authentication.enabled=false
    ssl_options=none
";

/// As [`SECURITY`], after any of the [`TLS_PREFIXES`].
const TLS_SECURITY: &str = "password crl_check=false crl_sources.* cert key.* psk_identity";

/// They tune Erlang or RabbitMQ's internals, or guard against what Leveret never does.
const NEEDLESS: &str = "
    background_gc_enabled background_gc_target_interval classic_queue.default_version
    cluster_keepalive_interval collect_statistics collect_statistics_interval
    credentials_obfuscation.* default_worker_pool_size delegate_count deprecated_features.permit.*
    distributed_cookie distribution.listener.* erlang.* hipe_compile initial_frame_max
    lazy_queue_explicit_gc_run_operation_threshold memory_monitor_interval
    message_store_shutdown_timeout metadata_store.* mirroring_sync_batch_size
    mirroring_sync_max_throughput mnesia_table_loading_retry_limit
    mnesia_table_loading_retry_timeout net_ticktime nodename num_acceptors.ssl num_acceptors.tcp
    prevent_startup_if_node_was_reset queue_explicit_gc_run_operation_threshold
    queue_index_embed_msgs_below raft.* socket_writer.gc_threshold ssl_allow_poodle_attack
    sysmon_handler.* tcp_listen_options tcp_listen_options.* vhost_restart_strategy
    vm_memory_calculation_strategy vm_memory_high_watermark_paging_ratio
    definitions.hashing.algorithm
    management.db_cache_multiplier management.delegate_count management.disable_stats
    management.enable_queue_totals management.rates_mode management.sample_retention_policies.*
    management.login_session_timeout management.listener.server.* management_agent.*
    management.tcp.compress management.tcp.inactivity_timeout management.tcp.max_keepalive
    management.tcp.shutdown_timeout
    prometheus.filter_aggregated_queue_metrics_pattern prometheus.tcp.compress
    prometheus.tcp.idle_timeout prometheus.tcp.inactivity_timeout prometheus.tcp.max_keepalive
    prometheus.tcp.request_timeout prometheus.tcp.shutdown_timeout
    prometheus.ssl.idle_timeout prometheus.ssl.request_timeout
";

/// As [`NEEDLESS`], after any of the [`TLS_PREFIXES`].
const TLS_NEEDLESS: &str = "
    backlog bypass_pem_cache client_renegotiation compress dh dhfile honor_ecc_order
    inactivity_timeout log_alert log_level max_keepalive secure_renegotiate shutdown_timeout
";

/// They ask for something that Leveret lacks.
const UNSUPPORTED: &str = "
    amqp1_0.* anonymous_login_pass anonymous_login_user aws.* channel_max_per_node
    cluster_exchange_limit cluster_formation.* cluster_partition_handling
    cluster_partition_handling.* cluster_queue_limit cluster_tags.* connection_max
    consumer_max_per_channel default_limits.* default_policies.* definitions.skip_if_unchanged
    event_exchange.* exchange_types.* federation.* link_max_per_session log.*
    message_interceptors.* motd_file mqtt.* node_tags.* product.name product.version
    queue_leader_locator queue_master_locator queue_types.* quorum_queue.* ranch_connection_max
    reverse_dns_lookups runtime_parameters.limits.* session_max_per_connection shovel.*
    ssl_handshake_timeout stomp.* stream.* total_memory_available_override_value tracing.*
    vhost_max web_mqtt.* web_stomp.*
    management.cors.* management.http.max_body_size management.http_log_dir
    management.path_prefix management.require_auth_for_api_reference
    prometheus.path prometheus.tcp.listener
";

pub enum Verdict {
    /// It asks for what Leveret does anyway.
    Harmless,
    Ignored(&'static str),
    Refused,
}

/// Gives nothing for a key that RabbitMQ does not have either.
pub fn judge(name: &str, value: &str) -> Option<Verdict> {
    let find = |general, tls| {
        let mut rows = rows(general, tls);
        rows.find_map(|(pattern, values)| matches(&pattern, name).then_some(values))
    };
    if let Some(harmless) = find(SECURITY, TLS_SECURITY) {
        let is_harmless = harmless
            .split_terminator(',')
            .any(|known| known.eq_ignore_ascii_case(value));
        Some(if is_harmless {
            Verdict::Harmless
        } else {
            Verdict::Refused
        })
    } else if find(NEEDLESS, TLS_NEEDLESS).is_some() {
        Some(Verdict::Ignored("it concerns only RabbitMQ's internals"))
    } else {
        find(UNSUPPORTED, "").map(|_| Verdict::Ignored("Leveret does not support it"))
    }
}

pub fn patterns() -> impl Iterator<Item = String> {
    let tables = [
        (SECURITY, TLS_SECURITY),
        (NEEDLESS, TLS_NEEDLESS),
        (UNSUPPORTED, ""),
    ];
    let rows = tables
        .into_iter()
        .flat_map(|(general, tls)| rows(general, tls));
    rows.map(|(pattern, _)| pattern)
}

/// Each pattern, with its harmless values.
fn rows(general: &'static str, tls: &'static str) -> impl Iterator<Item = (String, &'static str)> {
    let tables = TLS_PREFIXES
        .map(|prefix| (prefix, tls))
        .into_iter()
        .chain([("", general)]);
    tables.flat_map(|(prefix, table)| {
        table.split_whitespace().map(move |row| {
            let (pattern, values) = row.split_once('=').unwrap_or((row, ""));
            (format!("{prefix}{pattern}"), values)
        })
    })
}
