// The answers of the API, as far as the console reads them. `/api/openapi.json` has the rest.

/** @typedef {Record<string, unknown>} Fields */
/** @typedef {{rate: number}} Rate */
/** @typedef {Record<`${string}_details`, Rate | undefined>} MessageStats */
/** @typedef {{configure: boolean, write: boolean, read: boolean}} Rights */
/** @typedef {{vhost: string, name: string}} Named */

/**
 * @template T
 * @typedef {{items: T[], page: number, page_size: number, page_count: number, filtered_count: number, total_count: number}} Page
 */

/**
 * @typedef {object} Queue
 * @property {string} name
 * @property {string} vhost
 * @property {string} type
 * @property {string} state
 * @property {string} node
 * @property {string} [leader]
 * @property {string[]} [members]
 * @property {string[]} [online]
 * @property {boolean} durable
 * @property {boolean} auto_delete
 * @property {boolean} exclusive
 * @property {Fields} arguments
 * @property {string} [policy]
 * @property {string} [operator_policy]
 * @property {Fields} effective_policy_definition
 * @property {number} consumers
 * @property {number} consumer_utilisation
 * @property {number} messages
 * @property {number} messages_ready
 * @property {Rate} messages_ready_details
 * @property {number} messages_unacknowledged
 * @property {number} messages_delayed
 * @property {number} messages_parked
 * @property {number} message_bytes
 * @property {number} head_message_age_ms
 * @property {number} memory
 * @property {string} [idle_since]
 * @property {MessageStats} [message_stats]
 * @property {{name: string}} [owner_pid_details]
 * @property {Consumer[]} consumer_details
 * @property {Group[]} [groups]
 * @property {number} [first_offset]
 * @property {number} [next_offset]
 * @property {number} [retained_bytes]
 */

/** @typedef {{name: string, offset: number, lag: number, missed: number, consumers: number}} Group */

/**
 * @typedef {object} Exchange
 * @property {string} name
 * @property {string} vhost
 * @property {string} type
 * @property {boolean} durable
 * @property {boolean} auto_delete
 * @property {boolean} internal
 * @property {Fields} arguments
 * @property {string} [policy]
 * @property {Fields} effective_policy_definition
 * @property {number} [messages_delayed]
 * @property {number} [messages_parked]
 * @property {MessageStats} [message_stats]
 */

/**
 * @typedef {object} Binding
 * @property {string} vhost
 * @property {string} source
 * @property {string} destination
 * @property {"queue" | "exchange"} destination_type
 * @property {string} routing_key
 * @property {Fields} arguments
 * @property {string} properties_key
 */

/**
 * @typedef {object} Connection
 * @property {string} name
 * @property {string} [user_provided_name]
 * @property {string} node
 * @property {string} vhost
 * @property {string} user
 * @property {string} state
 * @property {string} auth_mechanism
 * @property {string} peer_host
 * @property {number} peer_port
 * @property {string | null} ssl_protocol
 * @property {string | null} ssl_cipher
 * @property {string | null} peer_cert_subject
 * @property {number} connected_at
 * @property {number} channels
 * @property {number} frame_max
 * @property {number} timeout
 * @property {Fields} client_properties
 * @property {number} recv_oct
 * @property {Rate} recv_oct_details
 * @property {number} send_oct
 * @property {Rate} send_oct_details
 */

/**
 * @typedef {object} Channel
 * @property {string} name
 * @property {number} number
 * @property {string} vhost
 * @property {string} user
 * @property {boolean} confirm
 * @property {boolean} transactional
 * @property {number} prefetch_count
 * @property {number} consumer_count
 * @property {number} messages_unacknowledged
 * @property {number} messages_unconfirmed
 * @property {{name: string}} connection_details
 * @property {MessageStats} [message_stats]
 * @property {Consumer[]} consumer_details
 */

/**
 * @typedef {object} Consumer
 * @property {string} consumer_tag
 * @property {Named} queue
 * @property {boolean} ack_required
 * @property {boolean} exclusive
 * @property {number} prefetch_count
 * @property {boolean} active
 * @property {Fields} arguments
 * @property {{name: string, user: string}} channel_details
 */

/**
 * @typedef {object} Message
 * @property {string} id
 * @property {string} exchange
 * @property {string} routing_key
 * @property {boolean} [redelivered]
 * @property {number} [delivery_count]
 * @property {Fields & {headers?: Fields}} properties
 * @property {string} [payload]
 * @property {number} payload_bytes
 * @property {"string" | "base64"} [payload_encoding]
 * @property {string} [reason]
 * @property {string} [origin]
 * @property {number} [entered_at]
 * @property {number} [parked_at]
 * @property {number} [due_at]
 * @property {number} [archived_at]
 * @property {string} [key]
 */

/**
 * @typedef {object} Job
 * @property {string} id
 * @property {string} kind
 * @property {string} vhost
 * @property {string} [queue]
 * @property {string} [exchange]
 * @property {string} description
 * @property {string} user
 * @property {"running" | "done" | "failed" | "cancelled"} state
 * @property {number} done
 * @property {number} skipped
 * @property {number} total
 * @property {number} started_at
 * @property {number} [ended_at]
 * @property {string} [error]
 */

/**
 * A node that is down has only a name.
 * @typedef {object} BrokerNode
 * @property {string} name
 * @property {boolean} running
 * @property {boolean} [being_drained]
 * @property {number} [uptime]
 * @property {number} [mem_used]
 * @property {number} [mem_limit]
 * @property {boolean} [mem_alarm]
 * @property {number} [disk_free]
 * @property {number} [disk_free_limit]
 * @property {boolean} [disk_free_alarm]
 * @property {number} [fd_used]
 * @property {number} [fd_total]
 */

/**
 * @typedef {object} Overview
 * @property {string} product_version
 * @property {string} rabbitmq_version
 * @property {string} cluster_name
 * @property {{protocol: string, ip_address: string, port: number}[]} listeners
 * @property {MessageStats} message_stats
 * @property {Record<"connections" | "channels" | "consumers" | "exchanges" | "queues", number>} object_totals
 */

/**
 * What a page is given: the parts of its address, and a signal for when it closes.
 * @typedef {{params: Record<string, string>, query: Record<string, string | undefined>, signal: AbortSignal}} Visit
 */

export {};
