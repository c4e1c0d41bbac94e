"""What the console asks of a broker with 100,000 queues."""

import json

from bench.management import median_seconds, request
from bench.model import Row, Sample, Samples, Subject, Trial, Unit

QUEUES = 100_000
PAGE = "page=1&page_size=50"

# A key, a label, and the call.
CALLS = [
    ("page", "A page of the queue list", f"queues?{PAGE}"),
    ("sorted", "The same, by depth", f"queues?{PAGE}&sort=messages&sort_reverse=true"),
    ("search", "The same, searched by name", f"queues?{PAGE}&name=ice-99"),
    ("attention", "What needs attention", "attention"),
    ("bindings", "A page of the bindings", f"bindings?{PAGE}&explicit=true"),
    ("flow", "The flow", "flow/%2F"),
]


def definitions(count: int) -> bytes:
    names = [f"device-{number}" for number in range(count)]
    arguments = {"x-dead-letter-exchange": "amq.fanout"}
    ends = {"source": "amq.topic", "destination_type": "queue"}
    queues = [{"name": name, "arguments": arguments} for name in names]
    bindings = [{**ends, "destination": name, "routing_key": name} for name in names]
    return json.dumps({"queues": queues, "bindings": bindings}).encode()


def measure(subject: Subject) -> Samples:
    count, port = subject.size(QUEUES, QUEUES), subject.broker.http_port
    request(port, "/api/definitions/%2F", definitions(count))
    # A message without a consumer makes the broker look for dead-letter routes.
    message = json.dumps({"routing_key": "device-0", "payload": ""}).encode()
    request(port, "/api/exchanges/%2F/amq.topic/publish", message)
    for key, _, path in CALLS:
        seconds = median_seconds(port, f"/api/{path}", bool)
        yield f"console-{key}", Sample(seconds, size=count)


ROWS = [
    Row(f"console-{key}", label, Unit.SECONDS, at_most=1) for key, label, _ in CALLS
]

CONSOLE = [Trial("console", measure, ROWS, fresh=True, long=True, leveret_only=True)]
