import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from segshift.reporting import pictures
from segshift.reporting.charts import linear_axis, log_axis
from segshift.reporting.class_tables import confusion_table
from segshift.reporting.curves import MAX_POINTS, read_curves


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=5))
def test_an_axis_has_few_ticks_and_holds_every_value(values):
    axis = linear_axis(values)
    assert 2 <= len(axis.ticks) <= 6
    assert all(-1e-6 <= axis.place(value) <= 1 + 1e-6 for value in values)


def test_a_logarithmic_axis_steps_by_ten():
    axis = log_axis([3e6, 4e7])
    assert [axis.label(tick) for tick in axis.ticks] == ["1M", "10M", "100M"]
    assert axis.place(1e7) == pytest.approx(0.5)


def test_a_long_log_is_averaged_and_a_repeated_step_counts_once(tmp_path):
    steps = [(step, 9) for step in range(100)] + [(step, step % 2) for step in range(8000)]
    path = tmp_path / "metrics.jsonl"
    path.write_text("\n".join(json.dumps({"step": s, "loss/my_own": v}) for s, v in steps))
    (curve,) = read_curves(path)
    assert curve.title == "My own loss"
    assert [value for _, value in curve.points] == [0.5] * MAX_POINTS


def test_confusion_rows_are_shares_of_the_true_class():
    table = confusion_table([[6, 2, 2], [0, 0, 0]])
    assert table.rows == [[0.6, 0.2, 0.2], None]


def test_a_large_confusion_matrix_keeps_the_confused_classes():
    matrix = np.eye(100, 101, dtype=int) * 10
    matrix[90, 70] = 30
    table = confusion_table(matrix.tolist())
    assert table.classes[-2:] == [70, 90]
    assert table.rows[-1][-3:] == [0.75, 0.25, 0]


def test_noise_is_shrunk_until_it_fits():
    noise = np.random.default_rng(0).integers(0, 255, (640, 640, 3), np.uint8)
    assert len(pictures.photo(noise, pictures.LARGE)) < 140_000
    assert len(pictures.label_map(noise[..., 0], 255, pictures.LARGE)) < 140_000
