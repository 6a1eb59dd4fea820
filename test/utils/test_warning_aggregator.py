from math import inf

import pytest

from oiparts_ros.errors import InputError
from oiparts_ros.utils.warning_aggregator import WarningAggregator


def test_errors_that_differ_only_in_numbers_form_one_group():
    aggregator = WarningAggregator()
    aggregator.add("not scored", InputError("size 10"), 0)
    aggregator.add("skipped", InputError("size 10"), 3)
    aggregator.add("skipped", InputError("size 200"), 4)
    assert aggregator.format_summary() == [
        "2 frames skipped; the first is frame 3: size 10",
        "1 frame not scored; the first is frame 0: size 10",
    ]


@pytest.mark.parametrize(("log_interval_s", "expected"), [(inf, [True, False, True]), (0, [True] * 3)])
def test_each_group_is_logged_once_per_interval(log_interval_s, expected):
    aggregator = WarningAggregator(log_interval_s)
    assert [aggregator.add("skipped", InputError(text)) for text in ("a 1", "a 2", "b")] == expected


def test_the_summary_is_bounded_and_new_groups_are_still_logged():
    aggregator = WarningAggregator(inf)
    assert all(aggregator.add("skipped", InputError("x" * (index + 1)), index) for index in range(30))
    summary = aggregator.format_summary()
    assert (len(summary), summary[0]) == (21, "10 frames skipped; the first is frame 20: further causes")
