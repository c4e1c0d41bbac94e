"""Results as Markdown, and their place in a document."""

import math
from collections.abc import Sequence

from bench.brokers import BenchError
from bench.model import Row, Sample, Unit
from bench.runner import Results

HEADINGS = [
    "",
    "Leveret",
    "RabbitMQ",
    "Times better",
    "Floor",
    "Target",
    "Result",
    "Leveret CPU µs",
    "RabbitMQ CPU µs",
    "Generator CPU µs",
]


def table(rows: Sequence[Row], leveret: Results, rabbitmq: Results) -> str:
    """Columns that would be empty are left out."""
    lines = [cells(row, leveret, rabbitmq) for row in rows]
    used = [
        column for column in range(len(HEADINGS)) if any(line[column] for line in lines)
    ]
    rule = ["---"] + ["---:"] * (len(HEADINGS) - 1)
    return "".join(
        "| " + " | ".join(line[column] for column in used) + " |\n"
        for line in [HEADINGS, rule, *lines]
    )


def cells(row: Row, leveret: Results, rabbitmq: Results) -> list[str]:
    ours, theirs = median(row.key, leveret), median(row.key, rabbitmq)
    ratio = times_better(row.unit, ours, theirs)
    baseline = median(row.half_of, leveret) if row.half_of else None
    shown = figure(row.unit, ours)
    if ours and baseline and row.target is None:
        shown += f", {math.floor(100 * ours.value / baseline.value)}%"
    return [
        row.label,
        "failed" if row.key in leveret.failed else shown,
        "failed" if row.key in rabbitmq.failed else figure(row.unit, theirs),
        # Cut, not rounded, so that a near miss never reads as a hit.
        "" if ratio is None else f"{math.floor(ratio * 100) / 100:,.2f}×",
        "" if row.floor is None else f"{row.floor:g}×",
        target(row),
        verdict(row, ours, ratio, baseline),
        significant(ours.cpu_us if ours else None),
        significant(theirs.cpu_us if theirs else None),
        significant(ours.generator_cpu_us if ours else None),
    ]


def median(key: str, results: Results) -> Sample | None:
    """The middle round whole, so that a figure and its costs come from the same run."""
    samples = sorted(results.samples[key], key=lambda sample: sample.value)
    if not samples or key in results.failed:
        return None
    return samples[(len(samples) - 1) // 2]


def times_better(
    unit: Unit, ours: Sample | None, theirs: Sample | None
) -> float | None:
    if ours is None or theirs is None or min(ours.value, theirs.value) <= 0:
        return None
    return ours.value / theirs.value if unit is Unit.RATE else theirs.value / ours.value


def target(row: Row) -> str:
    if row.at_most is not None:
        return figure(row.unit, Sample(row.at_most))
    goals = [] if row.target is None else [f"{row.target:g}×"]
    if row.half_of is not None:
        goals.append(f"half of `{row.half_of}`")
    return ", ".join(goals)


def verdict(
    row: Row, ours: Sample | None, ratio: float | None, baseline: Sample | None
) -> str:
    if ours is None:
        return ""
    if row.at_most is not None:
        return "met" if ours.value <= row.at_most else "**missed**"
    if row.half_of is not None:
        if baseline is None:
            return ""
        if ours.value < baseline.value / 2:
            return "**halved**"
        if row.target is None:
            return "met"
    if ratio is None or row.target is None:
        return ""
    if ratio >= row.target:
        return "met"
    return (
        "floor only" if row.floor is not None and ratio >= row.floor else "**missed**"
    )


def figure(unit: Unit, sample: Sample | None) -> str:
    if sample is None:
        return ""
    value, symbol = sample.value, unit.value
    if unit is Unit.BYTES:
        for larger in ("KB", "MB", "GB"):
            if abs(value) >= 1000:
                value, symbol = value / 1000, larger
    elif unit is Unit.SECONDS and value < 1:
        value, symbol = value * 1000, "ms"
    space = "" if unit in (Unit.RATE, Unit.PERCENT, Unit.COUNT) else " "
    size = "" if sample.size is None else f" at {sample.size:,}"
    return f"{significant(value)}{space}{symbol}{size}"


def significant(value: float | None) -> str:
    """Three digits, which is more than a benchmark repeats to."""
    if value is None:
        return ""
    return f"{float(f'{value:.3g}'):,.10g}"


def replace_table(document: str, section: str, text: str) -> str:
    opening, closing = f"<!-- bench:{section} -->", f"<!-- /bench:{section} -->"
    before, _, rest = document.partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        raise BenchError(f"the document needs the lines {opening} and {closing}")
    return f"{before}{opening}\n{text}{closing}{after}"
