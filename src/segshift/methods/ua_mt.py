"""UA-MT (Yu et al., 2019): UACR without ClassOut, and with a threshold that rises to ln C."""

from segshift.methods.uacr import Uacr, UacrConfig
from segshift.ops.uncertainty import Reading


class UaMtConfig(UacrConfig):
    reading: Reading = "log-classes"
    class_out: bool = False


class UaMt(Uacr):
    Config = UaMtConfig
