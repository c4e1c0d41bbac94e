"""Measure Leveret beside RabbitMQ on this machine, and print Markdown tables.

Both brokers run on loopback with default settings and fresh directories. They take turns, and
each figure is the median of three rounds; trials that take minutes run once. Where the brokers
get different amounts of work, each figure says how much. Needs Linux.
"""

import argparse
import json
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.brokers import ROOT, BenchError, Broker, Leveret, RabbitMQ
from bench.model import Subject, Trial
from bench.runner import Results, run_section
from bench.sections import SECTIONS
from bench.tables import replace_table, table

DOCUMENT = ROOT / "docs/performance.md"
SHORTEST_STEADY_S = 6


def main() -> int:
    options = parse_arguments()
    # The brokers are in sessions of their own, so only unwinding stops them.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        return 0 if run(options) else 1
    except (BenchError, OSError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    add = parser.add_argument
    add(
        "sections",
        nargs="*",
        metavar="SECTION",
        help=f"{', '.join(SECTIONS)}; default: all",
    )
    add(
        "--only",
        action="append",
        metavar="NAME",
        help="run only this trial; repeatable",
    )
    add("--list", action="store_true", help="list the trials")
    add(
        "--rounds",
        type=int,
        metavar="N",
        help="rounds of every trial, long ones included",
    )
    add(
        "--seconds",
        type=float,
        metavar="S",
        help="length of a timed run; default: 2, width 1",
    )
    add(
        "--duration",
        type=float,
        default=60,
        metavar="S",
        help="of `steady`; default: 60",
    )
    add(
        "--scale",
        type=float,
        default=1,
        metavar="X",
        help="multiply the backlogs and counts",
    )
    add("--leveret-only", action="store_true", help="do not run RabbitMQ")
    add("--binary", type=Path, help="use this `leveret` instead of building it")
    add(
        "--dir",
        type=Path,
        default=ROOT / "target",
        help="where the brokers keep their data",
    )
    add(
        "--write", action="store_true", help="replace the tables in docs/performance.md"
    )
    options = parser.parse_args()

    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no such section: {', '.join(sorted(unknown))}")
    options.sections = options.sections or list(SECTIONS)
    names = {trial.name for section in options.sections for trial in SECTIONS[section]}
    if unknown := set(options.only or ()) - names:
        parser.error(f"no such trial: {', '.join(sorted(unknown))}; see --list")
    if any(
        n is not None and n <= 0
        for n in (options.rounds, options.seconds, options.scale)
    ):
        parser.error("--rounds, --seconds and --scale must be positive")
    if options.duration < SHORTEST_STEADY_S:
        parser.error(f"--duration must be at least {SHORTEST_STEADY_S}")
    if options.write and (options.only or options.leveret_only):
        parser.error("--write needs whole sections and both brokers")
    return options


def run(options: argparse.Namespace) -> bool:
    """Returns whether every trial ran to its end. A missed target is not a failure."""
    chosen = {
        section: [
            each
            for each in SECTIONS[section]
            if each.name in (options.only or [each.name])
        ]
        for section in options.sections
    }
    if options.list:
        for section, trials in chosen.items():
            print(f"{section}: {' '.join(trial.name for trial in trials)}")
        return True
    if options.write:
        # Better to find a marker missing now than after the run.
        for section in chosen:
            replace_table(DOCUMENT.read_text(), section, "")

    binary = options.binary.resolve(strict=True) if options.binary else build()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    options.dir.mkdir(parents=True, exist_ok=True)
    refuse_memory_file_system(options.dir)
    outcomes = [
        report(name, trials, binary, options)
        for name, trials in chosen.items()
        if trials
    ]
    return all(outcomes)


def report(
    section: str, trials: list[Trial], binary: Path, options: argparse.Namespace
) -> bool:
    run_seconds = options.seconds or (1 if section == "width" else 2)

    def subject(broker: Broker, start_seconds: float) -> Subject:
        return Subject(
            broker, binary, start_seconds, options.scale, run_seconds, options.duration
        )

    with tempfile.TemporaryDirectory(
        prefix="bench-", dir=options.dir.resolve()
    ) as directory:
        brokers: list[Broker] = [Leveret(Path(directory, "leveret"), binary)]
        if not options.leveret_only:
            brokers.append(RabbitMQ(Path(directory, "rabbitmq")))
        results = run_section(trials, brokers, options.rounds, subject)

    rows = [row for trial in trials for row in trial.rows]
    text = table(rows, results[0], Results() if options.leveret_only else results[1])
    print(f"## {section.capitalize()}\n\n{text}", flush=True)
    if options.write:
        DOCUMENT.write_text(replace_table(DOCUMENT.read_text(), section, text))
    return not any(result.failed for result in results)


def build() -> Path:
    command = (
        "cargo build --release --bin leveret --message-format=json-render-diagnostics"
    )
    output = subprocess.check_output(command.split(), cwd=ROOT, text=True)
    executables = [json.loads(line).get("executable") for line in output.splitlines()]
    return Path([path for path in executables if path][-1])


def refuse_memory_file_system(directory: Path) -> None:
    kind = subprocess.check_output(
        ["stat", "-f", "-c", "%T", "--", directory], text=True
    ).strip()
    if kind in ("tmpfs", "ramfs"):
        raise BenchError(
            f"{directory} is on {kind}, where a sync costs nothing; use --dir"
        )
