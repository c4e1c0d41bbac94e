"""How each trial is carried out. Every function yields samples under the keys of their rows."""

import statistics
import threading
import time
from collections.abc import Callable, Sequence

from bench.model import Report, Sample, Samples, Subject, rate, with_costs

# Time for a broker to finish what it does in the background before its footprint is read.
SETTLE_S = 3
PIN_HOLD_S = 10
STEADY_INTERVALS = 30

Measure = Callable[[Subject], Samples]


def timed_rate(key: str, arguments: str) -> Measure:
    def measure(subject: Subject) -> Samples:
        yield key, rate(timed(subject, arguments))

    return measure


def latency(subject: Subject) -> Samples:
    report = timed(subject, "latency")
    yield "latency", with_costs(report["latency_us"]["p99"], report)


def start(subject: Subject) -> Samples:
    yield "start", Sample(subject.start_seconds)
    time.sleep(SETTLE_S)
    yield "idle-memory", Sample(subject.broker.memory())


def idle_queues(subject: Subject) -> Samples:
    count = subject.size(10_000, 10_000)
    report = subject.perf(f"empty-queues --count {count} --hold 10s --keep")
    yield "idle-cpu", Sample(report["broker"]["idle_cpu_percent"], size=count)


def backlog(subject: Subject) -> Samples:
    broker, count = subject.broker, subject.size(5_000_000, 300_000)
    empty = broker.disk()
    yield "fill", rate(subject.perf(f"backlog-fill --count {count}"), count)
    time.sleep(SETTLE_S)
    yield "disk-each", Sample((broker.disk() - empty) / count, size=count)
    # The queue is kept, so that it is the acks that free the space and not its deletion.
    yield "drain", rate(subject.perf(f"backlog-drain --count {count} --keep"), count)
    time.sleep(SETTLE_S)
    yield "disk-drained", Sample(broker.disk(), size=count)
    yield "memory-drained", Sample(broker.memory(), size=count)


def huge_backlog(subject: Subject) -> Samples:
    count = subject.size(100_000_000, 2_000_000)
    options = f"--count {count} --size 16"
    report = subject.perf(f"backlog-fill {options} --hold {SETTLE_S}s")
    yield "backlog-memory", Sample(report["broker"]["memory_after"], size=count)
    yield "backlog-peak", peak_memory(report, count)
    seconds = restart(subject)
    # This fails unless the whole backlog is back.
    subject.perf(f"beside-purge --step drain {options}")
    yield "backlog-restart", Sample(seconds, size=count)


def cold_backlog(subject: Subject) -> Samples:
    count = subject.size(100_000_000, 500_000)
    options = f"--count {count} --size 16"
    yield "alone-p99", Sample(timed(subject, "latency")["latency_us"]["p99"])
    yield "cold-fill", rate(subject.perf(f"backlog-fill {options}"), count)
    subject.broker.evict_from_page_cache()
    report = subject.perf(f"beside-drain --step drain {options}")
    yield "cold-drain", rate(report, count)
    yield "cold-peak", peak_memory(report, count)
    yield "cold-p99", Sample(report["beside"][0]["latency_us"]["p99"], size=count)


def discard(workload: str) -> Measure:
    def measure(subject: Subject) -> Samples:
        count = subject.size(20_000_000, 300_000)
        report = subject.perf(f"{workload} --count {count} --size 16 --confirms 10000")
        yield f"{workload}-time", Sample(report["seconds"], size=count)
        yield (
            f"{workload}-max",
            Sample(report["beside"][0]["latency_us"]["max"], size=count),
        )

    return measure


def pinned_head(subject: Subject) -> Samples:
    count = subject.size(5_000_000, 300_000)
    subject.perf(f"backlog-fill --count {count}")
    yield "pin-before", Sample(subject.broker.disk(), size=count)
    _, disk = watch_disk(
        subject, f"backlog-drain --count {count} --pin --hold {PIN_HOLD_S}s"
    )
    # The very last samples may follow the ack of the pinned message.
    yield "pin-after", Sample(disk[-3], size=count)


def spread(subject: Subject) -> Samples:
    queues = subject.size(10_000, 300)
    options = f"--queues {queues} --count {queues * 1000}"
    report = subject.perf(f"spread-fill {options}")
    yield "spread-fill", rate(report, queues)
    yield "spread-peak", peak_memory(report, queues)
    seconds = restart(subject)
    report = subject.perf(f"spread-drain {options} --keep")
    yield "spread-restart", Sample(seconds, size=queues)
    yield "spread-drain", rate(report, queues)
    yield "spread-drain-peak", peak_memory(report, queues)


def many(workload: str, leveret: int, rabbitmq: int) -> Measure:
    """Makes many of something, for the rate of that and the memory that each takes."""

    def measure(subject: Subject) -> Samples:
        count = subject.size(leveret, rabbitmq)
        time.sleep(SETTLE_S)
        report = subject.perf(f"{workload} --count {count} --hold {SETTLE_S}s --keep")
        growth = report["broker"]["memory_after"] - report["broker"]["memory_before"]
        yield workload, rate(report, count)
        yield f"{workload}-memory", Sample(growth / count, size=count)

    return measure


def routing_among_bindings(subject: Subject) -> Samples:
    count = subject.size(100_000, 5_000)
    yield (
        "many-bindings",
        rate(timed(subject, f"many-bindings --bindings {count} --keep"), count),
    )


def steady(subject: Subject) -> Samples:
    duration_ms = round(subject.steady_seconds * 1000)
    options = (
        f"--duration {duration_ms}ms --interval {duration_ms // STEADY_INTERVALS}ms"
    )
    report, disk = watch_disk(subject, f"steady {options}")
    intervals = report["intervals"]
    tails = [each["latency_us"]["p999"] for each in intervals if each["latency_us"]]
    yield from thirds("rate", [each["rate"] for each in intervals], statistics.mean)
    yield from thirds("memory", [each["broker_memory"] for each in intervals], max)
    yield from thirds("disk", disk, max)
    yield "p999-median", Sample(statistics.median(tails))
    yield "p999-worst", Sample(max(tails))


def thirds(
    key: str, values: Sequence[float], summary: Callable[[Sequence[float]], float]
) -> Samples:
    for third in range(3):
        part = values[len(values) * third // 3 : len(values) * (third + 1) // 3]
        yield f"{key}-{third}", Sample(summary(part))


def timed(subject: Subject, arguments: str) -> Report:
    return subject.perf(f"{arguments} --duration {round(subject.run_seconds * 1000)}ms")


def peak_memory(report: Report, size: int) -> Sample:
    return Sample(report["broker"]["memory_peak"], size=size)


def restart(subject: Subject) -> float:
    subject.broker.kill()
    return subject.broker.start()


def watch_disk(subject: Subject, arguments: str) -> tuple[Report, list[int]]:
    """Runs a workload, and samples the size of the data directory each second meanwhile."""
    samples: list[int] = []
    done = threading.Event()

    def watch() -> None:
        while not done.wait(1):
            samples.append(subject.broker.disk())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        return subject.perf(arguments), samples
    finally:
        done.set()
        watcher.join()
