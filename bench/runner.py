"""Runs trials, alternating the brokers so that both meet the same conditions."""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from bench.brokers import BenchError, Broker, Leveret
from bench.model import Sample, Subject, Trial

DEFAULT_ROUNDS = 3


@dataclass
class Results:
    """What one broker did in one section, by the key of each row."""

    samples: defaultdict[str, list[Sample]] = field(
        default_factory=lambda: defaultdict(list)
    )
    failed: set[str] = field(default_factory=set)


def run_section(
    trials: Sequence[Trial],
    brokers: Sequence[Broker],
    rounds: int | None,
    subject: Callable[[Broker, float], Subject],
) -> list[Results]:
    """Returns the results of each broker. A trial that fails does not stop the others."""
    results = [Results() for _ in brokers]
    try:
        for trial in trials:
            for _ in range(rounds or (1 if trial.long else DEFAULT_ROUNDS)):
                for broker, result in zip(brokers, results, strict=True):
                    if isinstance(broker, Leveret) or not trial.leveret_only:
                        run_trial(trial, broker, result, subject)
    finally:
        for broker in brokers:
            broker.discard()
    return results


def run_trial(
    trial: Trial,
    broker: Broker,
    results: Results,
    subject: Callable[[Broker, float], Subject],
) -> None:
    began = time.monotonic()
    print(f"{trial.name} on {broker.name}: ", end="", file=sys.stderr, flush=True)
    missing = {row.key for row in trial.rows}
    try:
        if trial.fresh:
            broker.discard()
        broker.tls, broker.metrics = trial.tls, trial.metrics
        # What the last trial left unwritten would otherwise slow this one's syncs.
        os.sync()
        start_seconds = broker.start() if broker.process is None else 0
        for key, sample in trial.measure(subject(broker, start_seconds)):
            if key in missing:
                missing.remove(key)
                results.samples[key].append(sample)
                print(
                    f"{key} {sample.value:,.3f}; ", end="", file=sys.stderr, flush=True
                )
    except (BenchError, OSError) as error:
        print(f"FAILED: {error}; ", end="", file=sys.stderr)
    results.failed |= missing
    if trial.fresh or missing:
        broker.discard()
    print(f"took {time.monotonic() - began:.0f} s", file=sys.stderr)
