import csv

import pytest
from PIL import Image

from segshift.reporting.report import write_report
from segshift.reporting.sweep import SweepResult, SweepRow, read_sweep, sweep_table, write_sweep
from tests.reporting.runs import AWKWARD, text_of


def sweep(scores, measure="miou"):
    rows = [
        SweepRow(settings={"rule": value}, scores=seeds, runs=[f"runs/{index}"])
        for index, (value, seeds) in enumerate(scores.items())
    ]
    return SweepResult(measure=measure, rows=rows)


def csv_rows(out):
    return list(csv.reader((out / "sweep.csv").read_text(encoding="utf-8-sig").splitlines()))


def test_a_sweep_is_written_in_every_form(tmp_path):
    result = sweep({"mean": [70, 72, 74], "-0.5": [60], "unstarted": []})
    write_sweep(tmp_path, result)
    assert read_sweep(tmp_path) == result
    assert csv_rows(tmp_path) == [
        ["rule", "miou_mean", "miou_deviation", "seeds"],
        ["mean", "72.0", "2.0", "3"],
        ["-0.5", "60.0", "", "1"],
        ["unstarted", "", "", "0"],
    ]
    with Image.open(tmp_path / "sweep.png") as plot:
        assert (0, 114, 178, 255) in {colour for _, colour in plot.getcolors(2**16)}
    assert sweep_table(result).splitlines()[:3] == [
        "| rule      | mIoU       | seeds |",
        "| --------- | ---------- | ----- |",
        "| mean      | 72.0 ± 2.0 | 3     |",
    ]


@pytest.mark.parametrize(
    ("runner_up", "expected"),
    [([69, 73], "may be chance"), ([50, 51], "larger than the spread"), ([50], "more seeds")],
)
def test_the_page_says_whether_the_gap_could_be_chance(tmp_path, runner_up, expected):
    result = sweep({"majority": runner_up, "mean": [70, 72, 74]}, "estimate")
    (tmp_path / "sweep.json").write_text(result.model_dump_json())
    text = text_of(write_report(tmp_path).read_text(encoding="utf-8"))
    assert "Highest: rule = mean Its label-free estimate is 72.0 ± 2.0" in text
    assert expected in text
    assert "IoU" not in text + sweep_table(result)


@pytest.mark.filterwarnings("error::UserWarning")
def test_values_stay_text(tmp_path):
    result = sweep({value: [50] for value in (*AWKWARD, r"$\nonsense$", "a|b\x1b[2J")})
    write_sweep(tmp_path, result)
    assert [row[0] for row in csv_rows(tmp_path)[1:4]] == [AWKWARD[0], "'=1+1", AWKWARD[2]]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("<script") == 1
    assert all(value in text_of(page) for value in AWKWARD)
    table = sweep_table(result)
    assert r"\<script\>" in table
    assert r"a\|b\\x1b\[2J" in table
