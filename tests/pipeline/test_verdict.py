import pytest

from segshift.core.estimates import Estimate
from segshift.pipeline.verdict import judge


def model(score, stability=70, share=0.02):
    return Estimate(
        score=score,
        per_class={},
        stability=stability,
        source_miou=None,
        shares={"ground": 1 - share, "object": share},
        lost_classes=[] if share else ["object"],
    )


@pytest.mark.parametrize(
    ("student", "baseline", "teacher", "word", "shipped"),
    [
        (model(70), model(60), model(75), "helped", "student"),
        (model(61), model(60), model(75), "unclear", "student"),
        (model(70), model(60), model(60), "unclear", "student"),
        (model(70), model(60), None, "unclear", "student"),
        (model(70), model(20), model(35, stability=25), "unclear", "student"),
        (model(70, share=0), model(60, share=0), model(75), "unclear", "student"),
        (model(50), model(60), model(75), "did-not-help", "baseline"),
        (model(70, share=0), model(60), model(75), "did-not-help", "baseline"),
    ],
)
def test_the_verdict(student, baseline, teacher, word, shipped):
    verdict = judge(student, baseline, teacher)
    assert (verdict.word, verdict.shipped) == (word, shipped)
