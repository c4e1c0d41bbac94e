"""Run with `python3 -m unittest bench.test_tables`."""

import unittest

from bench.brokers import BenchError
from bench.model import Row, Sample, Unit
from bench.runner import Results
from bench.tables import cells, replace_table


def results(*values: float) -> Results:
    made = Results()
    made.samples["row"] = [Sample(value) for value in values]
    return made


def judged(row: Row, ours: Results, theirs: Results) -> tuple[str, str, str]:
    line = cells(row, ours, theirs)
    return line[1], line[3], line[6]


class Tables(unittest.TestCase):
    def test_the_median_round_is_judged_and_a_near_miss_stays_a_miss(self) -> None:
        row = Row("row", "", Unit.RATE, floor=8, target=30)
        line = judged(row, results(90_000, 29_999, 5), results(1000))
        self.assertEqual(line, ("30,000/s", "29.99×", "floor only"))

    def test_less_is_better_for_anything_but_a_rate(self) -> None:
        row = Row("row", "", Unit.BYTES, at_most=10e6)
        self.assertEqual(
            judged(row, results(8e6), results(80e6)), ("8 MB", "10.00×", "met")
        )
        self.assertEqual(
            judged(row, results(11e6), Results()), ("11 MB", "", "**missed**")
        )

    def test_a_feature_that_halves_the_rate_is_marked(self) -> None:
        ours = results(49)
        ours.samples["plain"] = [Sample(100)]
        row = Row("row", "", Unit.RATE, target=1, half_of="plain")
        self.assertEqual(judged(row, ours, results(1))[2], "**halved**")

    def test_a_rate_with_no_rival_is_judged_by_its_share_alone(self) -> None:
        row = Row("row", "", Unit.RATE, half_of="plain")
        for value, share, result in [(100, "50%", "met"), (99, "49%", "**halved**")]:
            ours = results(value)
            ours.samples["plain"] = [Sample(200)]
            line = judged(row, ours, Results())
            self.assertEqual(line, (f"{value}/s, {share}", "", result))

    def test_one_failed_round_fails_the_row(self) -> None:
        ours = results(50, 50)
        ours.failed.add("row")
        row = Row("row", "", Unit.RATE, target=1)
        self.assertEqual(judged(row, ours, results(1)), ("failed", "", ""))

    def test_only_the_text_between_the_markers_is_replaced(self) -> None:
        document = "a\n<!-- bench:width -->\nold\n<!-- /bench:width -->\nb\n"
        self.assertEqual(
            replace_table(document, "width", "new\n"), document.replace("old", "new")
        )
        with self.assertRaises(BenchError):
            replace_table(document, "scale", "new\n")
