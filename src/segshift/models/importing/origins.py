"""What each project's checkpoints mean, which their tensors do not say."""

from dataclasses import dataclass

from segshift.models.importing.names import Layout


@dataclass(frozen=True)
class Origin:
    layouts: tuple[Layout, ...]
    branches: int = 4
    """Some v2 heads return from inside their loop, so only two branches were ever trained."""
    caffe_input: bool = True
    """Centred BGR in 0..255, and not RGB with ImageNet's normalisation."""
    scale: float = 0.5
    """At which the authors score Cityscapes."""
    with_training_state: bool = False
    """The weights come in a dictionary, beside the run's `config`."""


ORIGINS = {
    "dacs": Origin((Layout.ONE_HEAD,), branches=2, with_training_state=True),
    "crst": Origin((Layout.ONE_HEAD,), caffe_input=False, scale=1.0),
    "seg-uncertainty": Origin((Layout.GATED_HEADS,)),
    "adaptsegnet": Origin((Layout.TWO_HEADS, Layout.ONE_HEAD, Layout.VGG), branches=2),
    "advent": Origin((Layout.TWO_HEADS, Layout.SECOND_HEAD_ONLY)),
    "plf": Origin((Layout.PLF_V2, Layout.PLF_V3PLUS), branches=2),
}
