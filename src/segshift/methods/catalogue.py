"""The methods, by name."""

from segshift.methods.base import Method
from segshift.methods.dacs import Dacs
from segshift.methods.distill import Distill
from segshift.methods.mean_teacher import MeanTeacher
from segshift.methods.source_only import SourceOnly
from segshift.methods.uacr import Uacr

METHODS: dict[str, type[Method]] = {
    "source-only": SourceOnly,
    "mean-teacher": MeanTeacher,
    "uacr": Uacr,
    "dacs": Dacs,
    "distill": Distill,
}
"""Add an entry to use a method of your own by name."""
