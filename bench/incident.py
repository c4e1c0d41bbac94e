"""Clearing up 15 million dead letters of 1 KiB with the message tools."""

import json
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bench.brokers import HOST, BenchError
from bench.management import request
from bench.model import Row, Sample, Samples, Subject, Trial, Unit

DEAD_LETTERS = 15_000_000
MEMORY_INTERVAL_S = 0.02
PATIENCE_S = 600
NAME = "incident"
ORIGIN, DEAD = f"{NAME}.0000000", "dead"
BACKLOG = f"--name {NAME} --size 1024"


def ctl(subject: Subject, *arguments: str) -> tuple[float, Any]:
    """Returns the seconds that a verb took, and what it printed."""
    url = f"http://{HOST}:{subject.broker.http_port}"
    command = [str(subject.binary), "ctl", f"--url={url}", "--formatter=json"]
    began = time.monotonic()
    done = subprocess.run(
        [*command, *arguments], capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        raise BenchError(f"ctl {' '.join(arguments)}: {done.stderr.strip()}")
    return time.monotonic() - began, json.loads(done.stdout or "null")


def expect(what: str, found: int, count: int) -> None:
    if found != count:
        raise BenchError(f"{what} had {found:,} messages, not {count:,}")


def make_dead_letters(subject: Subject, count: int) -> None:
    """Fills a queue, and has it overflow into another."""
    port = subject.broker.http_port
    queues = [{"vhost": "/", "name": DEAD, "durable": True}]
    request(port, "/api/definitions", json.dumps({"queues": queues}).encode())
    subject.perf(f"backlog-fill {BACKLOG} --count {count}")
    policy = {
        "max-length": 0,
        "dead-letter-exchange": "",
        "dead-letter-routing-key": DEAD,
    }
    ctl(subject, "set_policy", "fail", f"^{NAME}", json.dumps(policy))
    deadline = time.monotonic() + PATIENCE_S
    while json.loads(request(port, f"/api/queues/%2F/{DEAD}")[1])["messages"] < count:
        if time.monotonic() > deadline:
            raise BenchError("the dead letters never all came")
        time.sleep(0.2)
    ctl(subject, "clear_policy", "fail")


def peak_memory(subject: Subject, done: threading.Event) -> int:
    peak = subject.broker.memory()
    while not done.wait(MEMORY_INTERVAL_S):
        peak = max(peak, subject.broker.memory())
    return peak


def worst_p99(subject: Subject, done: threading.Event) -> float:
    """Of a paced durable flow through another queue, measured again and again."""
    tails: list[float] = []
    while not (tails and done.is_set()):
        report = subject.perf("latency --rate 1000 --duration 2s")
        tails.append(report["latency_us"]["p99"])
    return max(tails)


def use_the_tools(subject: Subject, count: int, pool: ThreadPoolExecutor) -> Samples:
    broker = subject.broker
    broker.evict_from_page_cache()
    seconds, page = request(broker.http_port, f"/api/queues/%2F/{DEAD}/messages")
    expect("the first page", len(json.loads(page)["items"]), min(count, 100))
    yield "first-page", Sample(seconds, size=count)

    broker.evict_from_page_cache()
    seconds, rows = ctl(subject, "summarize_messages", DEAD)
    expect("the summary", sum(row["count"] for row in rows), count)
    yield "summary", Sample(seconds, size=count)

    broker.evict_from_page_cache()
    seconds, exported = ctl(subject, "export_messages", DEAD, os.devnull)
    expect("the export", exported["count"], count)
    yield "export", Sample(seconds, size=count)

    broker.evict_from_page_cache()
    redriven = threading.Event()
    beside = pool.submit(worst_p99, subject, redriven)
    try:
        seconds, job = ctl(subject, "redrive_messages", DEAD, f"--origin={ORIGIN}")
    finally:
        redriven.set()
    expect("the redrive", job["done"], count)
    yield "redrive", Sample(seconds, size=count)
    yield "redrive-p99", Sample(beside.result(), size=count)


def measure(subject: Subject) -> Samples:
    count, done = subject.size(DEAD_LETTERS, 0), threading.Event()
    make_dead_letters(subject, count)
    with ThreadPoolExecutor(2) as pool:
        memory = pool.submit(peak_memory, subject, done)
        try:
            samples = list(use_the_tools(subject, count, pool))
        finally:
            done.set()
    # This fails unless every message is back, intact and in order.
    subject.perf(f"backlog-drain {BACKLOG} --count {count}")
    yield from samples
    yield "incident-memory", Sample(memory.result(), size=count)


ROWS = [
    Row("first-page", "The first page of 100", Unit.SECONDS, at_most=0.1),
    Row("summary", "Summary", Unit.SECONDS, at_most=60),
    Row("export", "Export", Unit.SECONDS, at_most=60),
    Row("redrive", "Redrive", Unit.SECONDS, at_most=120),
    Row("redrive-p99", "Another queue's worst p99 meanwhile", Unit.MICROSECONDS),
    Row("incident-memory", "Peak memory", Unit.BYTES, at_most=100_000_000),
]

INCIDENT = [Trial("incident", measure, ROWS, fresh=True, long=True, leveret_only=True)]
