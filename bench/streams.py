"""Streams: writing, replaying and following, and what many readers cost."""

from bench.measures import peak_memory, restart, timed_rate
from bench.model import Row, Sample, Samples, Subject, Trial, Unit, rate

RATE, BYTES = Unit.RATE, Unit.BYTES
READERS = 100


def write_and_replay(subject: Subject) -> Samples:
    """Each replay fails unless every message comes once and in order."""
    count = subject.size(5_000_000, 300_000)
    options = f"--count {count} --keep"
    yield "write", rate(subject.perf(f"stream-write {options}"), count)
    yield "replay", rate(subject.perf(f"stream-replay {options}"), count)


def many_readers(subject: Subject) -> Samples:
    count = subject.size(200_000, 10_000)
    subject.perf(f"stream-write --count {count}")
    report = subject.perf(f"stream-replay --count {count} --consumers {READERS}")
    yield "readers", rate(report, count)
    yield "readers-memory", peak_memory(report, count)


def group(subject: Subject) -> Samples:
    count = subject.size(5_000_000, 0)
    options = f"--count {count} --queues 8"
    subject.perf(f"stream-write {options}")
    yield "group-restart", Sample(restart(subject), size=count)
    report = subject.perf(f"stream-replay {options} --group perf")
    yield "group", rate(report, count)
    yield "group-memory", peak_memory(report, count)


TRIALS = [
    Trial(
        "write-and-replay",
        write_and_replay,
        [
            Row("write", "`stream-write`: 256 B, with confirms", RATE, target=10),
            Row(
                "replay", "`stream-replay`: from the first, each acked", RATE, target=10
            ),
        ],
        fresh=True,
    ),
    Trial(
        "stream",
        timed_rate("stream", "stream"),
        [Row("stream", "`stream`: a reader follows the writer", RATE, target=10)],
        fresh=True,
    ),
    Trial(
        "many-readers",
        many_readers,
        [
            Row("readers", f"{READERS} readers replay one stream", RATE),
            Row("readers-memory", "Peak memory meanwhile", BYTES),
        ],
        fresh=True,
        long=True,
    ),
    Trial(
        "group",
        group,
        [
            Row("group-restart", "8 streams: start after `kill -9`", Unit.SECONDS),
            Row("group", "A group replays them", RATE),
            Row("group-memory", "Peak memory meanwhile", BYTES),
        ],
        fresh=True,
        long=True,
        leveret_only=True,
    ),
]
