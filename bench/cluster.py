"""Three nodes of each broker on this one machine, with quorum queues."""

import contextlib
import copy
import json
import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.brokers import HOST, PORT_OFFSETS, BenchError, Broker, Leveret, free_ports
from bench.management import request
from bench.measures import SETTLE_S, timed
from bench.model import Row, Sample, Samples, Subject, Trial, Unit

NODES = 3
QUORUM = "--queue-arg x-queue-type=quorum"
IDLE_S = 10
PATIENCE_S = 120
PROBE_S = 0.005


def settings(node: Broker, nodes: list[Broker], secret: Path) -> list[str]:
    if isinstance(node, Leveret):
        addresses = [f"{HOST}:{each.port + PORT_OFFSETS[2]}" for each in nodes]
        return [
            f"cluster.listen = {addresses[nodes.index(node)]}",
            f"cluster.secret_file = {secret}",
            *(f"cluster.peers.{n} = {it}" for n, it in enumerate(addresses, 1)),
        ]
    names = [f"rabbit{each.port}@localhost" for each in nodes]
    return [
        "cluster_formation.peer_discovery_backend = classic_config",
        *(
            f"cluster_formation.classic_config.nodes.{n} = {it}"
            for n, it in enumerate(names, 1)
        ),
    ]


@contextlib.contextmanager
def cluster_of(first: Broker) -> Iterator[list[Broker]]:
    """Starts the broker afresh, as the first of three nodes."""
    first.discard()
    nodes = [first, *(copy.copy(first) for _ in range(NODES - 1))]
    for number, (node, port) in enumerate(zip(nodes, free_ports(NODES), strict=True)):
        node.port = port
        if node is not first:
            node.directory = first.directory / f"node-{number}"
            node.data = node.directory / "data"
    first.directory.mkdir(parents=True)
    secret = first.directory / "secret"
    secret.write_text(os.urandom(16).hex())
    try:
        for node in nodes:
            node.settings = settings(node, nodes, secret)
        with ThreadPoolExecutor() as pool:
            list(pool.map(Broker.start, nodes))
        time.sleep(SETTLE_S)
        listed = json.loads(request(first.http_port, "/api/nodes")[1])
        if sum(node["running"] for node in listed) != NODES:
            raise BenchError(f"{first.name} did not form one cluster")
        yield nodes
    finally:
        first.settings = []
        for node in reversed(nodes):
            node.discard()


def declare(node: Broker, names: list[str]) -> None:
    common = {"vhost": "/", "durable": True, "auto_delete": False}
    arguments = {"x-queue-type": "quorum"}
    queues = [{**common, "name": name, "arguments": arguments} for name in names]
    request(node.http_port, "/api/definitions", json.dumps({"queues": queues}).encode())


def leader_of(queue: str, nodes: list[Broker]) -> Broker:
    deadline = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline:
        shown = json.loads(request(nodes[0].http_port, f"/api/queues/%2F/{queue}")[1])
        for node in nodes:
            # The name of either broker's node holds one of its ports, which end alike.
            if str(node.port) in (shown.get("leader") or ""):
                return node
        time.sleep(1)
    raise BenchError(f"{queue} has no leader")


def seconds_to_confirm(node: Broker, queue: str) -> float:
    """Publishes again and again, without waiting for answers, until one is confirmed."""
    message = {
        "routing_key": queue,
        "properties": {"delivery_mode": 2},
        "payload": "probe",
        "payload_encoding": "string",
    }
    began, confirmed = time.monotonic(), threading.Event()

    def publish() -> None:
        path = "/api/exchanges/%2F/amq.default/publish"
        with contextlib.suppress(BenchError, OSError):
            _, answer = request(node.http_port, path, json.dumps(message).encode())
            if json.loads(answer)["routed"]:
                confirmed.set()

    while (waited := time.monotonic() - began) < PATIENCE_S:
        threading.Thread(target=publish, daemon=True).start()
        if confirmed.wait(max(PROBE_S, waited / 20)):
            return time.monotonic() - began
    raise BenchError("confirms did not resume")


def failover(nodes: list[Broker], queue: str, blow: signal.Signals) -> Sample:
    declare(nodes[0], [queue])
    leader = leader_of(queue, nodes)
    survivor = next(node for node in nodes if node is not leader)
    seconds_to_confirm(survivor, queue)
    os.kill(leader.pid(), blow)
    return Sample(seconds_to_confirm(survivor, queue))


def terms(node: Broker) -> int:
    groups = json.loads(request(node.http_port, "/api/cluster")[1])["groups"]
    return sum(group["term"] for group in groups)


def load_then_kill(subject: Subject) -> Samples:
    with cluster_of(subject.broker) as nodes:
        before = terms(nodes[0]) if isinstance(nodes[0], Leveret) else None
        for workload in ("durable", "durable-one", "durable-many"):
            yield workload, Sample(timed(subject, f"{workload} {QUORUM}")["rate"])
        if before is not None and terms(nodes[0]) != before:
            raise BenchError("there was an election under load")
        yield "kill", failover(nodes, "killed", signal.SIGKILL)


def silence(subject: Subject) -> Samples:
    with cluster_of(subject.broker) as nodes:
        yield "silence", failover(nodes, "silenced", signal.SIGSTOP)


def cpu_seconds(node: Broker) -> float:
    tasks = Path(f"/proc/{node.pid()}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def idle(subject: Subject) -> Samples:
    count = subject.size(10_000, 0)
    with cluster_of(subject.broker) as nodes:
        declare(nodes[0], [f"idle-{number}" for number in range(count)])
        # Threads that have been idle for ten seconds end, and take their times with them.
        time.sleep(IDLE_S + SETTLE_S)
        before = [cpu_seconds(node) for node in nodes]
        time.sleep(IDLE_S)
        used = max(cpu_seconds(n) - b for n, b in zip(nodes, before, strict=True))
        yield "idle", Sample(100 * used / IDLE_S, size=count)


CLUSTER = [
    Trial(
        "cluster-load",
        load_then_kill,
        [
            Row("durable", "`durable`", Unit.RATE, target=10),
            Row("durable-one", "`durable-one`", Unit.RATE, target=2),
            Row("durable-many", "`durable-many`", Unit.RATE, target=5),
            Row(
                "kill",
                "To a confirm after the leader is killed",
                Unit.SECONDS,
                at_most=0.2,
            ),
        ],
        fresh=True,
    ),
    Trial(
        "cluster-silence",
        silence,
        [
            Row(
                "silence",
                "To a confirm after the leader falls silent",
                Unit.SECONDS,
                at_most=2,
            )
        ],
        fresh=True,
        long=True,
    ),
    Trial(
        "cluster-idle",
        idle,
        [
            Row(
                "idle",
                "Idle CPU of the busiest node with many queues",
                Unit.PERCENT,
                at_most=2,
            )
        ],
        fresh=True,
        long=True,
        leveret_only=True,
    ),
]
