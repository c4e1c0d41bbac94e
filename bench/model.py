"""What is measured: a section holds trials, and each trial yields the samples of some rows."""

import json
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum
from pathlib import Path
from typing import Any

from bench.brokers import BenchError, Broker, Leveret

Report = dict[str, Any]


class Unit(Enum):
    """More is better for a rate, and less for everything else."""

    RATE = "/s"
    MICROSECONDS = "µs"
    SECONDS = "s"
    BYTES = "B"
    PERCENT = "%"
    COUNT = ""


@dataclass(frozen=True)
class Sample:
    value: float
    # The broker's and the generator's CPU time for each message or operation.
    cpu_us: float | None = None
    generator_cpu_us: float | None = None
    # How many things there were, where the brokers are given different numbers.
    size: int | None = None


@dataclass(frozen=True)
class Row:
    key: str
    label: str
    unit: Unit
    _: KW_ONLY
    # How many times better than RabbitMQ.
    floor: float | None = None
    target: float | None = None
    # A target in the row's own unit.
    at_most: float | None = None
    # The key of a row whose rate this one may not halve.
    half_of: str | None = None


@dataclass(frozen=True)
class Subject:
    """A running broker, and the means to put load on it."""

    broker: Broker
    binary: Path
    start_seconds: float
    scale: float
    run_seconds: float
    steady_seconds: float

    def size(self, leveret: int, rabbitmq: int) -> int:
        """RabbitMQ would take hours over the numbers that Leveret is given."""
        full = leveret if isinstance(self.broker, Leveret) else rabbitmq
        return max(1, round(full * self.scale))

    def perf(self, arguments: str) -> Report:
        command = [
            str(self.binary),
            "perf",
            *arguments.split(),
            "--json",
            "--timeout=5m",
        ]
        command += [*self.broker.perf_options(), f"--broker-pid={self.broker.pid()}"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            reason = done.stderr.partition("\nStack backtrace")[0].strip()
            raise BenchError(f"perf {arguments}: {reason}")
        report: Report = json.loads(done.stdout)
        return report


Samples = Iterator[tuple[str, Sample]]


@dataclass(frozen=True)
class Trial:
    name: str
    measure: Callable[[Subject], Samples]
    rows: Sequence[Row]
    _: KW_ONLY
    # Whether it needs a broker that has done nothing else, and leaves it unfit for more.
    fresh: bool = False
    # Whether it is too long for more than one round, unless more are asked for.
    long: bool = False
    leveret_only: bool = False
    # Whether the load comes over TLS, which needs a fresh broker.
    tls: bool = False
    # Whether it scrapes the broker, which needs a fresh one.
    metrics: bool = False


def with_costs(value: float, report: Report, size: int | None = None) -> Sample:
    return Sample(value, report["broker"]["cpu_us"], report["generator_cpu_us"], size)


def rate(report: Report, size: int | None = None) -> Sample:
    return with_costs(report["rate"], report, size)
