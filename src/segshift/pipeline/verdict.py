"""Whether adapting helped, judged without target labels."""

from dataclasses import dataclass
from typing import Literal

from segshift.core.estimates import Estimate

_CLEAR_GAP = 3.0
_LEAST_STABILITY = 40.0
_NOTABLE_SHARE = 0.005
_LOST_FRACTION = 0.1


@dataclass(frozen=True)
class Verdict:
    word: Literal["helped", "unclear", "did-not-help"]
    grounds: list[str]

    @property
    def shipped(self) -> Literal["student", "baseline"]:
        return "baseline" if self.word == "did-not-help" else "student"


def judge(student: Estimate, baseline: Estimate, teacher: Estimate | None) -> Verdict:
    """`teacher` is the best one.

    Training on the target makes a student stable there, right or wrong. So its own score can
    condemn it, but only a teacher that also beats the baseline can vouch for it.
    """
    grounds = [
        f"The label-free score is {student.score:.1f} for the student and {baseline.score:.1f} "
        "for the baseline."
    ]
    if lost := _lost_by(student, baseline):
        grounds.append(f"The student has all but stopped predicting {', '.join(lost)}.")
        return Verdict("did-not-help", grounds)
    if student.score < baseline.score - _CLEAR_GAP:
        return Verdict("did-not-help", grounds)

    doubts = []
    if student.score < baseline.score + _CLEAR_GAP:
        doubts.append(f"A gap under {_CLEAR_GAP:g} points can be chance.")
    if student.lost_classes:
        doubts.append(
            f"The student hardly predicts {', '.join(student.lost_classes)}, which is right only "
            "if the target lacks it."
        )
    if teacher is None:
        doubts.append("There is no teacher to confirm it: a student is trained to look stable.")
    else:
        grounds.append(f"The best teacher scores {teacher.score:.1f}.")
        if teacher.score < baseline.score + _CLEAR_GAP:
            doubts.append("No teacher scores clearly above the baseline.")
        if teacher.stability < _LEAST_STABILITY:
            doubts.append("The teacher's labels change much under small changes to an image.")
    return Verdict("unclear" if doubts else "helped", grounds + doubts)


def _lost_by(student: Estimate, baseline: Estimate) -> list[str]:
    """Classes that are gone both by the source's measure and by the baseline's."""
    return [
        name
        for name in student.lost_classes
        if baseline.shares[name] >= _NOTABLE_SHARE
        and student.shares[name] < _LOST_FRACTION * baseline.shares[name]
    ]
