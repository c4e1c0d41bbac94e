"""The archive in a directory: what it costs, how well it compresses, and how fast it answers."""

import json
import random
import statistics
import time
import uuid
from collections.abc import Iterator
from typing import Any

from bench.brokers import BenchError
from bench.management import request
from bench.measures import timed
from bench.model import Row, Sample, Samples, Subject, Trial, Unit, rate

MESSAGES = 50_000_000
EVENTS = 100_000
PAIRS = 3
OBJECT_BYTES = 8 << 20
PATIENCE_S = 600
ARCHIVED = "--queue-arg x-archive=true"


def restart(subject: Subject, *settings: str) -> None:
    broker = subject.broker
    broker.kill()
    broker.settings = [f"archive.url = file://{broker.data}/archive", *settings]
    broker.start()


def get(subject: Subject, path: str) -> tuple[float, Any]:
    seconds, answer = request(subject.broker.http_port, f"/api/archive{path}")
    return seconds, json.loads(answer)


def metric(subject: Subject, name: str) -> float:
    _, text = request(subject.broker.metrics_port, "/metrics")
    return float(text.partition(f"\nleveret_archive_{name} ".encode())[2].split()[0])


def await_uploads(subject: Subject, most_bytes: int) -> float:
    """Returns the seconds that it waited."""
    began = time.monotonic()
    while metric(subject, "pending_bytes") > most_bytes:
        if time.monotonic() > began + PATIENCE_S:
            raise BenchError("the uploads did not finish")
        time.sleep(0.005)
    return time.monotonic() - began


def cost(subject: Subject) -> Samples:
    """A rate counts until the archive has caught up, so that no work is left for later."""
    restart(subject)
    pairs = []
    for _ in range(PAIRS):
        plain, archived = (
            timed(subject, "durable"),
            timed(subject, f"durable {ARCHIVED}"),
        )
        seconds = archived["seconds"] + await_uploads(subject, PAIRS * OBJECT_BYTES)
        archived["rate"] = archived["count"] / seconds
        pairs.append((archived["rate"] / plain["rate"], plain, archived))
    share, plain, archived = sorted(pairs, key=lambda pair: pair[0])[PAIRS // 2]
    yield "archive-off", rate(plain)
    yield "archive-on", rate(archived)
    yield "archive-cost", Sample(100 * (1 - share))


def events(count: int) -> Iterator[dict[str, Any]]:
    """Orders of about 600 B, with random ids, amounts and times."""
    rng = random.Random(1)
    cities = ["Leeds", "Lyon", "Porto", "Graz", "Turku", "Gdansk", "Ghent", "Malmo"]
    kinds = ["created", "paid", "packed", "shipped", "delivered"]
    for number in range(count):
        event_id = str(uuid.UUID(int=rng.getrandbits(128), version=4))
        order = f"order-{1_000_000 + number // 5 + rng.randrange(500)}"
        second, millis = divmod(number * 7 + rng.randrange(7), 1000)
        clock = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(1_800_000_000 + second))
        lines = [
            {
                "sku": f"SKU-{rng.randrange(5000):05}",
                "quantity": rng.randint(1, 4),
                "unit_price": rng.randrange(100, 20_000) / 100,
            }
            for _ in range(rng.randint(1, 4))
        ]
        body = {
            "specversion": "1.0",
            "id": event_id,
            "type": f"com.example.order.{rng.choice(kinds)}",
            "source": "/services/orders",
            "time": f"{clock}.{millis:03}Z",
            "datacontenttype": "application/json",
            "data": {
                "order_id": order,
                "customer_id": f"customer-{rng.randrange(100_000)}",
                "currency": rng.choice(["EUR", "GBP"]),
                "lines": lines,
                "shipping": {
                    "method": rng.choice(["standard", "express"]),
                    "city": rng.choice(cities),
                    "postcode": f"{rng.randrange(100_000):05}",
                },
            },
        }
        properties = {
            "content_type": "application/json",
            "delivery_mode": 2,
            "message_id": event_id,
            "correlation_id": order,
        }
        yield {
            "routing_key": "events",
            "properties": properties,
            "payload": json.dumps(body, separators=(",", ":")),
            "payload_encoding": "string",
        }


def compression(subject: Subject) -> Samples:
    restart(subject, "archive.upload_interval = 1000")
    port, count = subject.broker.http_port, subject.size(EVENTS, 0)
    queue = {"name": "events", "vhost": "/", "durable": True}
    file = {"queues": [{**queue, "arguments": {"x-archive": True}}]}
    request(port, "/api/definitions", json.dumps(file).encode())
    lines = "".join(json.dumps(event) + "\n" for event in events(count))
    request(port, "/api/queues/%2F/events/import", lines.encode())
    await_uploads(subject, 0)
    _, history = get(subject, "/%2F/events")
    if history["messages"] != count:
        raise BenchError("some events are not in the archive")
    share = history["stored_bytes"] / history["raw_bytes"]
    yield "archive-size", Sample(100 * share, size=count)


def search(subject: Subject) -> Samples:
    """Each search is the first of a new process, and finds nothing in the page cache."""
    restart(subject, "archive.upload_interval = 1000")
    count = subject.size(MESSAGES, 0)
    subject.perf(f"varied --count {count} --size 64 --name history {ARCHIVED}")
    await_uploads(subject, 0)
    # For the last summary.
    time.sleep(2)
    queue = "/%2F/" + get(subject, "")[1]["queues"][0]["name"]
    _, history = get(subject, queue)
    if history["messages"] != count:
        raise BenchError("some messages are not in the archive")

    def item(number: int) -> Any:
        return get(subject, f"{queue}/messages?message_id={number:016x}")[1]["items"][0]

    numbers = [count * tenth // 10 for tenth in (1, 3, 5, 7, 9)]
    items = [item(number) for number in numbers]
    start = items[0]["archived_at"]
    memory = 0
    for key, calls in {
        "id": [f"messages?id={each['id']}" for each in items],
        "message-id": [f"messages?message_id={number:016x}" for number in numbers],
        "key": [f"messages?key={each['key']}" for each in items],
        "count": [f"count?from={start}&to={each['archived_at'] + 1}" for each in items],
    }.items():
        times, requests = [], []
        for number, call in zip(numbers, calls, strict=True):
            restart(subject)
            subject.broker.evict_from_page_cache()
            before = metric(subject, "requests_total")
            seconds, answer = get(subject, f"{queue}/{call}")
            times.append(seconds)
            requests.append(metric(subject, "requests_total") - before)
            memory = max(memory, subject.broker.memory())
            ids = [each["properties"]["message_id"] for each in answer.get("items", [])]
            if (
                ids != [f"{number:016x}"]
                and answer.get("count", 0) <= number - numbers[0]
            ):
                raise BenchError(f"{call} gave {answer}")
        yield f"archive-{key}", Sample(statistics.median(times), size=count)
        yield f"archive-{key}-requests", Sample(max(requests), size=count)
    yield "archive-memory", Sample(memory, size=count)


def search_rows(key: str, label: str) -> list[Row]:
    return [
        Row(f"archive-{key}", label, Unit.SECONDS, at_most=0.2),
        Row(f"archive-{key}-requests", "Its requests to the store", Unit.COUNT),
    ]


COST = [
    Row("archive-off", "`durable`", Unit.RATE),
    Row("archive-on", "`durable` with `x-archive`", Unit.RATE),
    Row("archive-cost", "Rate lost", Unit.PERCENT, at_most=25),
]
SIZE = [
    Row("archive-size", "JSON events, stored against raw", Unit.PERCENT, at_most=25)
]
SEARCH = [
    *search_rows("id", "Look-up by `id`"),
    *search_rows("message-id", "Look-up by `message_id`"),
    *search_rows("key", "Look-up by `key`"),
    *search_rows("count", "Count over a time range"),
    Row("archive-memory", "The broker's memory after any of them", Unit.BYTES),
]

TRIALS = [
    Trial(name, measure, rows, fresh=True, long=True, leveret_only=True)
    for name, measure, rows in [
        ("archive-cost", cost, COST),
        ("archive-size", compression, SIZE),
        ("archive-search", search, SEARCH),
    ]
]
