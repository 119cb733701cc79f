"""The mean teacher (Tarvainen and Valpola, 2017): UACR with both masks off."""

from segshift.methods.uacr import Uacr, UacrConfig


class MeanTeacherConfig(UacrConfig):
    uncertainty_mask: bool = False
    class_out: bool = False


class MeanTeacher(Uacr):
    Config = MeanTeacherConfig
