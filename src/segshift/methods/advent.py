"""ADVENT (Vu et al., 2019): AdaptSegNet, judging each class's share of the entropy."""

import math

from torch import Tensor

from segshift.methods.adaptsegnet import AdaptSegNet


class Advent(AdaptSegNet):
    def evidence(self, logits: Tensor) -> Tensor:
        logs = logits.log_softmax(1)
        return -logs.exp() * logs / math.log(max(self.student.num_classes, 2))
