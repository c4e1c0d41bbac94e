"""Every table: its trials, its rows and their goals."""

from dataclasses import replace

from bench import archive, measures, streams, timing
from bench.cluster import CLUSTER
from bench.console import CONSOLE
from bench.incident import INCIDENT
from bench.management import MANAGEMENT
from bench.model import Row, Trial, Unit

RATE, MICROS, SECONDS, BYTES = Unit.RATE, Unit.MICROSECONDS, Unit.SECONDS, Unit.BYTES
KB, MB = 1000, 1000 * 1000


def timed(
    name: str,
    about: str,
    floor: float | None = None,
    target: float | None = 1,
    *,
    arguments: str = "",
    half_of: str | None = None,
) -> Trial:
    """The rate of one workload of `leveret perf`."""
    row = Row(
        name, f"`{name}`: {about}", RATE, floor=floor, target=target, half_of=half_of
    )
    return Trial(name, measures.timed_rate(name, arguments or name), [row])


def feature(name: str, about: str) -> Trial:
    """Something merely switched on, which may not halve the rate."""
    return timed(name, about, half_of="plain")


def own_feature(name: str, about: str) -> Trial:
    """A feature that RabbitMQ's classic queues lack."""
    return replace(timed(name, about, target=None, half_of="plain"), leveret_only=True)


def discard(action: str) -> Trial:
    name = f"beside-{action}"
    rows = [
        Row(f"{name}-time", f"Time to {action} a backlog", SECONDS),
        Row(f"{name}-max", "A fast queue's worst latency meanwhile", MICROS),
    ]
    return Trial(name, measures.discard(name), rows, fresh=True, long=True)


def thirds(key: str, label: str, unit: Unit) -> list[Row]:
    parts = enumerate(["first", "middle", "last"])
    return [
        Row(f"{key}-{index}", f"{label}, {part} third", unit) for index, part in parts
    ]


def long(name: str, measure: measures.Measure, *rows: Row) -> Trial:
    return Trial(name, measure, rows, fresh=True, long=True)


CONNECTIONS = measures.many("idle-connections", 15_000, 3_000)
QUEUES = measures.many("empty-queues", 100_000, 5_000)

THROUGHPUT = [
    timed("small", "16 B, auto-ack", 8, 30),
    timed("acked", "256 B, each acked", 10, 30),
    timed("kilobyte", "1 KiB, auto-ack", 7, 20),
    timed("large", "64 KiB, auto-ack", 1, 2),
    timed("durable", "1 KiB, 1,000 confirms in flight", 5, 14),
    timed("durable-one", "1 KiB, one confirm in flight", 2, 3.3),
    timed("durable-many", "32 producers, one confirm each", 3.4, 7),
    timed("fanout", "256 B to 10 queues", 11, 30),
    timed("topic", "1,000 wildcard bindings", 5, 25),
    Trial(
        "latency",
        measures.latency,
        [Row("latency", "`latency`: p99 at 5,000/s", MICROS, floor=4, target=8)],
    ),
]

FOOTPRINT = [
    Trial(
        "start",
        measures.start,
        [
            Row("start", "Start to first handshake", SECONDS, at_most=0.05),
            Row("idle-memory", "Idle memory", BYTES, at_most=10 * MB),
        ],
        fresh=True,
    ),
    long(
        "idle-queues",
        measures.idle_queues,
        Row("idle-cpu", "Idle CPU with many queues", Unit.PERCENT, at_most=1),
    ),
    long(
        "huge-backlog",
        measures.huge_backlog,
        Row(
            "backlog-memory",
            "Memory with a backlog of 16 B bodies",
            BYTES,
            at_most=24 * MB,
        ),
        Row("backlog-peak", "Peak memory while filling it", BYTES),
        Row("backlog-restart", "Start after `kill -9` with it", SECONDS, at_most=1),
    ),
    Trial(
        "backlog",
        measures.backlog,
        [
            Row("fill", "Backlog of 256 B bodies: fill with confirms", RATE, target=15),
            Row("drain", "Drain with acks", RATE, target=25),
            Row("disk-each", "Disk per backlog message", BYTES, at_most=300),
            Row("disk-drained", "Disk after the drain", BYTES),
            Row("memory-drained", "Memory after the drain", BYTES),
        ],
        fresh=True,
    ),
    long(
        "connection-memory",
        CONNECTIONS,
        Row(
            "idle-connections-memory",
            "Memory per idle connection",
            BYTES,
            at_most=12 * KB,
        ),
    ),
    long(
        "queue-memory",
        QUEUES,
        Row("empty-queues-memory", "Memory per empty queue", BYTES, at_most=3 * KB),
    ),
    timed("connections", "opened in turn", target=10),
    timed("declare-bind", "durable queues in turn", target=7),
]

WIDTH = [
    timed("plain", "256 B, each acked, as those below", arguments="acked"),
    feature("varied", "own properties, headers and key"),
    replace(
        timed("tls", "over TLS 1.3", arguments="acked", half_of="plain"),
        fresh=True,
        tls=True,
    ),
    feature("ttl", "a message TTL on the queue"),
    feature("priorities", "10 in turn"),
    timed("priorities-x10", "100 in turn", arguments="priorities --priorities 100"),
    feature("dead-letter-on", "a dead-letter exchange, unused"),
    timed("dead-letter", "every message dead-lettered"),
    feature("quorum", "a quorum queue, which stores every message"),
    own_feature("delivery-limit", "a delivery limit, unused"),
    own_feature("delayed-retry", "delayed retry, unused"),
    feature("headers", "10 bindings"),
    timed("headers-x10", "100 bindings", arguments="headers --bindings 100"),
    # RabbitMQ has no delayed exchange without a plugin.
    replace(timed("delayed", "by 100 ms", target=None), leveret_only=True),
    timed("prefetch-1", "one unacked delivery"),
    timed("prefetch-10", "ten unacked deliveries"),
    timed("many-producers", "100 into one queue"),
    timed("many-producers-x10", "1,000", arguments="many-producers --producers 1000"),
    timed("many-consumers", "1,000 on one queue"),
    timed("many-consumers-x10", "10,000", arguments="many-consumers --consumers 10000"),
    timed("get", "`basic.get` in turn"),
    timed("transactions", "100 persistent messages each"),
    timed("direct-reply-to", "calls in turn"),
    timed("1mib", "1 MiB bodies"),
    timed("16mib", "16 MiB bodies"),
]

SCALE = [
    long(
        "cold-backlog",
        measures.cold_backlog,
        Row("cold-fill", "One queue of 16 B bodies: fill", RATE),
        Row("cold-drain", "Drain from a cold page cache", RATE),
        Row("cold-peak", "Peak memory while draining", BYTES),
        Row("cold-p99", "A fast queue's p99 meanwhile", MICROS, target=1),
        Row("alone-p99", "The same queue's p99 alone", MICROS),
    ),
    discard("purge"),
    discard("delete"),
    long(
        "pinned-head",
        measures.pinned_head,
        Row("pin-before", "Disk with a backlog", BYTES),
        Row("pin-after", "Disk with only its first message left, unacked", BYTES),
    ),
    long(
        "spread",
        measures.spread,
        Row("spread-fill", "Many queues of 1,000 messages: fill", RATE),
        Row("spread-peak", "Peak memory while filling", BYTES),
        Row("spread-restart", "Start after `kill -9`", SECONDS, at_most=1),
        Row("spread-drain", "Drain", RATE),
        Row("spread-drain-peak", "Peak memory while draining", BYTES),
    ),
    long(
        "idle-connections",
        CONNECTIONS,
        Row("idle-connections", "Connections opened", RATE),
    ),
    long("empty-queues", QUEUES, Row("empty-queues", "Durable queues declared", RATE)),
    long(
        "bindings",
        measures.many("bindings", 100_000, 5_000),
        Row("bindings", "Bindings added to one exchange", RATE),
        Row("bindings-memory", "Memory per binding", BYTES),
    ),
    long(
        "many-bindings",
        measures.routing_among_bindings,
        Row("many-bindings", "Messages routed among them", RATE),
    ),
    timed("connection-per-message", "open, publish, close"),
    timed("queue-per-message", "declare, pass one message, delete"),
]

STEADY_FLOW = long(
    "steady",
    measures.steady,
    *thirds("rate", "Rate of the paced durable flow", RATE),
    *thirds("memory", "Peak memory", BYTES),
    *thirds("disk", "Peak disk", BYTES),
    Row("p999-median", "p99.9 of the median interval", MICROS),
    Row("p999-worst", "p99.9 of the worst interval", MICROS),
)
STEADY = [replace(STEADY_FLOW, leveret_only=True)]

SECTIONS = {
    "throughput": THROUGHPUT,
    "footprint": FOOTPRINT,
    "width": WIDTH,
    "scale": SCALE,
    "steady": STEADY,
    "time": timing.TRIALS,
    "streams": streams.TRIALS,
    "management": MANAGEMENT,
    "archive": archive.TRIALS,
    "incident": INCIDENT,
    "console": CONSOLE,
    "cluster": CLUSTER,
}
