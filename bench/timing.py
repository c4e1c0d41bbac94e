"""Delay, deduplication, order by key and the dead-letter storm. RabbitMQ has none of them."""

import json
import time

from bench.brokers import BenchError
from bench.management import request
from bench.measures import (
    SETTLE_S,
    Measure,
    peak_memory,
    thirds,
    timed_rate,
    watch_disk,
)
from bench.model import Report, Row, Sample, Samples, Subject, Trial, Unit, rate

DUE_PER_SECOND = 10_000
MEMORY_BUDGET = 64 * 1000 * 1000
RATE, MICROS, BYTES, PERCENT = Unit.RATE, Unit.MICROSECONDS, Unit.BYTES, Unit.PERCENT


def delayed_set(subject: Subject) -> Samples:
    """The run fails if a message comes early, twice or not at all."""
    count = subject.size(20_000_000, 0)
    spread_ms = max(1, count * 1000 // DUE_PER_SECOND)
    options = f"--count {count} --delay-spread {spread_ms}ms --keep"
    fill = subject.perf(f"delayed-set {options}")
    due = fill["afterwards"]
    yield "delayed-accept", rate(fill, count)
    yield "delayed-memory", peak_of_both_phases(fill, count)
    yield "delayed-due", rate(due)
    yield "delayed-p99", Sample(due["lateness"]["prompt_latency_us"]["p99"])
    yield "delayed-confirm", Sample(due["lateness"]["confirm_us"]["p99"])
    yield "delayed-all", Sample(due["latency_us"]["p99"])
    yield "delayed-max", Sample(due["latency_us"]["max"])
    paced = subject.perf(
        f"delayed --name paced --rate {DUE_PER_SECOND} --duration 10s --delay 1s"
        " --delay-spread 2s --persistent --confirms 1000 --latency"
    )
    yield "paced-p99", Sample(paced["latency_us"]["p99"])


def deduplicated(subject: Subject) -> Samples:
    """The run fails unless a repeat of every hundredth message is confirmed and dropped."""
    count = subject.size(10_000_000, 0)
    report = subject.perf(f"deduplicated --count {count} --repeats {count // 100 + 1}")
    yield "keys-rate", rate(report, count)
    yield "keys-memory", peak_memory(report, count)


def hot_key(subject: Subject) -> Samples:
    hot = subject.size(1_000_000, 0)
    report = subject.perf(f"hot-key --hot {hot} --count {3 * hot}")
    yield "hot-fill-memory", peak_memory(report, hot)
    yield "hot-others", rate(report["afterwards"])
    yield "hot-memory", peak_memory(report["afterwards"], hot)


def storm(subject: Subject) -> Samples:
    count = subject.size(1_000_000, 0)
    raging, disk = watch_disk(subject, f"storm --count {count} --keep")
    for phase, report in (("raging", raging), ("braked", raging["afterwards"])):
        yield f"{phase}-rate", rate(report, count)
        yield f"{phase}-cpu", Sample(report["broker"]["cpu_us"] * report["rate"] / 1e4)
        yield f"{phase}-memory", peak_memory(report, count)
    yield from thirds("storm-disk", disk, max)
    yield "storm-healthy", Sample(raging["beside"][0]["latency_us"]["p99"])


def storm_with_limit(subject: Subject) -> Samples:
    """The run fails unless each message is delivered exactly seven times."""
    count = subject.size(1_000_000, 0)
    report = subject.perf(f"storm-limit --count {count} --name storm --keep")
    time.sleep(SETTLE_S)
    for queue, parked in (("storm.0000000", count), ("storm.dead.0000000", 0)):
        _, answer = request(subject.broker.http_port, f"/api/queues/%2F/{queue}")
        shown = json.loads(answer)
        found = shown["messages"], shown["messages_parked"]
        if found != (0, parked):
            raise BenchError(f"{queue} holds and parks {found}, not {(0, parked)}")
    yield "limit-time", Sample(report["seconds"], size=count)
    yield "limit-memory", peak_memory(report, count)


def peak_of_both_phases(report: Report, size: int) -> Sample:
    phases = report, report["afterwards"]
    return Sample(max(phase["broker"]["memory_peak"] for phase in phases), size=size)


def short(name: str, about: str, half_of: str | None = None) -> Trial:
    row = Row(name, f"`{name}`: {about}", RATE, half_of=half_of)
    return Trial(name, timed_rate(name, name), [row], leveret_only=True)


def long(name: str, measure: Measure, *rows: Row) -> Trial:
    return Trial(name, measure, rows, fresh=True, long=True, leveret_only=True)


def storm_phase(phase: str, label: str) -> list[Row]:
    return [
        Row(f"{phase}-rate", f"{label}: rejections", RATE),
        Row(f"{phase}-cpu", "Broker CPU, the healthy queue's included", PERCENT),
        Row(f"{phase}-memory", "Peak memory", BYTES),
    ]


TRIALS = [
    short("durable", "for comparison"),
    short("acked", "for comparison"),
    short("keyed", "order by key, 100,000 keys and 10 consumers", half_of="acked"),
    long(
        "hot-key",
        hot_key,
        Row("hot-fill-memory", "Peak memory while one key's messages pile up", BYTES),
        Row("hot-others", "100,000 other keys flowing past them", RATE),
        Row("hot-memory", "Peak memory meanwhile", BYTES),
    ),
    long(
        "delayed-set",
        delayed_set,
        Row("delayed-accept", "Random delays accepted", RATE, half_of="durable"),
        Row("delayed-memory", "Peak memory", BYTES, at_most=MEMORY_BUDGET),
        Row("delayed-due", "Coming due out of them, none early", RATE),
        Row(
            "delayed-p99",
            "Lateness, p99, of the half that was confirmed soonest",
            MICROS,
            at_most=5000,
        ),
        Row("delayed-confirm", "The publisher's wait for a confirm, p99", MICROS),
        Row("delayed-all", "Lateness with that wait, p99 of all", MICROS),
        Row("delayed-max", "Lateness with that wait, worst", MICROS),
        Row(
            "paced-p99",
            "Lateness, p99, of 10,000/s more from a paced publisher",
            MICROS,
            at_most=5000,
        ),
    ),
    long(
        "deduplicated",
        deduplicated,
        Row("keys-rate", "`durable` with deduplication keys", RATE, half_of="durable"),
        Row("keys-memory", "Peak memory", BYTES, at_most=MEMORY_BUDGET),
    ),
    long(
        "storm",
        storm,
        *storm_phase("raging", "Dead-letter storm, until each has looped ten times"),
        *storm_phase("braked", "Once the brake holds"),
        Row("storm-disk-0", "Peak disk, first third", BYTES),
        Row("storm-disk-1", "Peak disk, middle third", BYTES),
        Row("storm-disk-2", "Peak disk, last third", BYTES),
        Row("storm-healthy", "A healthy queue's p99 throughout", MICROS),
    ),
    long(
        "storm-limit",
        storm_with_limit,
        Row("limit-time", "With a limit of 3: until each is parked once", Unit.SECONDS),
        Row("limit-memory", "Peak memory", BYTES),
    ),
]
