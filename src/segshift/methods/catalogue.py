"""The methods, by name."""

from segshift.methods.adaptsegnet import AdaptSegNet
from segshift.methods.advent import Advent
from segshift.methods.base import Method
from segshift.methods.cbst import Cbst
from segshift.methods.cowmix import CowMix
from segshift.methods.cutmix import CutMix
from segshift.methods.dacs import Dacs
from segshift.methods.distill import Distill
from segshift.methods.mean_teacher import MeanTeacher
from segshift.methods.mic import Mic
from segshift.methods.mrkld import Mrkld
from segshift.methods.mrnet import MrNet
from segshift.methods.r_mrnet import RMrNet
from segshift.methods.source_only import SourceOnly
from segshift.methods.ua_mt import UaMt
from segshift.methods.uacr import Uacr

METHODS: dict[str, type[Method]] = {
    "source-only": SourceOnly,
    "mean-teacher": MeanTeacher,
    "ua-mt": UaMt,
    "uacr": Uacr,
    "cutmix": CutMix,
    "cowmix": CowMix,
    "dacs": Dacs,
    "mic": Mic,
    "adaptsegnet": AdaptSegNet,
    "advent": Advent,
    "mrnet": MrNet,
    "r-mrnet": RMrNet,
    "cbst": Cbst,
    "mrkld": Mrkld,
    "distill": Distill,
}
"""Add an entry to use a method of your own by name."""
