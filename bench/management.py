"""The management API and the metrics, with 10,000 queues."""

import base64
import http.client
import json
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from bench.brokers import HOST, BenchError
from bench.measures import timed
from bench.model import Row, Sample, Samples, Subject, Trial, Unit

QUEUES = 10_000
BINDINGS_PER_QUEUE = 5
REPEATS = 3
# RabbitMQ's statistics come late, and an import can take it minutes.
PATIENCE_S = 1800
HEADERS = {
    "Authorization": "Basic " + base64.b64encode(b"guest:guest").decode(),
    "Content-Type": "application/json",
}
PREFIX = "listed-"


def request(port: int, path: str, body: bytes | None = None) -> tuple[float, bytes]:
    """Returns the seconds until the last byte of the answer, and the answer."""
    connection = http.client.HTTPConnection(HOST, port, timeout=PATIENCE_S)
    try:
        began = time.monotonic()
        connection.request("GET" if body is None else "POST", path, body, HEADERS)
        response = connection.getresponse()
        answer = response.read()
        seconds = time.monotonic() - began
    except http.client.HTTPException as error:
        raise BenchError(f"{path}: {error!r}") from error
    finally:
        connection.close()
    if response.status >= 300:
        raise BenchError(f"{path}: {response.status} {answer[:200]!r}")
    return seconds, answer


def definitions(count: int) -> bytes:
    names = [f"{PREFIX}{number}" for number in range(count)]
    common = {"vhost": "/", "durable": True, "auto_delete": False, "arguments": {}}
    ends = {"vhost": "/", "source": "listed", "destination_type": "queue"}
    bindings = [
        {**ends, "destination": name, "routing_key": f"{name}.{key}", "arguments": {}}
        for name in names
        for key in range(BINDINGS_PER_QUEUE)
    ]
    exchange = {**common, "name": "listed", "type": "direct", "internal": False}
    queues = [{**common, "name": name} for name in names]
    file = {"exchanges": [exchange], "queues": queues, "bindings": bindings}
    return json.dumps(file).encode()


def median_seconds(port: int, path: str, is_whole: Callable[[bytes], bool]) -> float:
    """Only answers that cover every queue count."""
    deadline = time.monotonic() + PATIENCE_S
    times: list[float] = []
    while len(times) < REPEATS:
        seconds, answer = request(port, path)
        if is_whole(answer):
            times.append(seconds)
        elif time.monotonic() > deadline:
            raise BenchError(f"{path} never showed every queue")
        else:
            time.sleep(1)
    return statistics.median(times)


def rate_while_scraping(subject: Subject, path: str) -> float:
    done = threading.Event()

    def scrape_each_second() -> None:
        while not done.is_set():
            seconds, _ = request(subject.broker.metrics_port, path)
            done.wait(max(0, 1 - seconds))

    with ThreadPoolExecutor(1) as pool:
        scraping = pool.submit(scrape_each_second)
        try:
            rate: float = timed(subject, "acked")["rate"]
        finally:
            done.set()
        scraping.result()
    return rate


def measure(subject: Subject) -> Samples:
    count = subject.size(QUEUES, QUEUES)
    api, metrics = subject.broker.http_port, subject.broker.metrics_port
    seconds, _ = request(api, "/api/definitions", definitions(count))
    _, bindings = request(api, "/api/exchanges/%2F/listed/bindings/source")
    if len(json.loads(bindings)) != count * BINDINGS_PER_QUEUE:
        raise BenchError("the import left out some bindings")
    yield "import", Sample(seconds, size=count)

    def lists_all(answer: bytes) -> bool:
        return sum("messages" in queue for queue in json.loads(answer)) == count

    def names_all(answer: bytes) -> bool:
        return answer.count(b"\nrabbitmq_queue_messages_ready{") == count

    def counts_all(answer: bytes) -> bool:
        return f"\nrabbitmq_queues {count}\n".encode() in answer

    for key, port, path, is_whole in [
        ("list", api, "/api/queues", lists_all),
        ("scrape-each", metrics, "/metrics/per-object", names_all),
        ("scrape", metrics, "/metrics", counts_all),
    ]:
        yield key, Sample(median_seconds(port, path, is_whole), size=count)

    # Runs with and without take turns, so that a drift in the machine's speed cancels out.
    for key, path in [("cost", "/metrics"), ("cost-each", "/metrics/per-object")]:
        shares = [
            rate_while_scraping(subject, path) / timed(subject, "acked")["rate"]
            for _ in range(REPEATS)
        ]
        yield key, Sample(100 * (1 - statistics.median(shares)), size=count)


ROWS = [
    Row("import", "Import queues, with 5 bindings each", Unit.SECONDS, target=10),
    Row("list", "`GET /api/queues`", Unit.SECONDS, target=10),
    Row("scrape", "Scrape `/metrics`", Unit.SECONDS, target=10),
    Row("scrape-each", "Scrape `/metrics/per-object`", Unit.SECONDS, target=10),
    Row(
        "cost",
        "Rate of `acked` lost to `/metrics` each second",
        Unit.PERCENT,
        at_most=5,
    ),
    Row("cost-each", "The same with `/metrics/per-object`", Unit.PERCENT, at_most=5),
]

MANAGEMENT = [Trial("management", measure, ROWS, fresh=True, long=True, metrics=True)]
