"""The class tables of the street benchmarks."""

from collections.abc import Iterable
from dataclasses import replace

from segshift.core.cityscapes import CITYSCAPES_CLASSES, SYNTHIA_CLASSES
from segshift.core.classes import ClassTable, name_key

# In the order of CITYSCAPES_CLASSES.
_LABEL_IDS = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)
_SYNTHIA_IDS = (3, 4, 2, 21, 5, 7, 15, 9, 6, 16, 1, 10, 17, 8, 18, 19, 20, 12, 11)

SYNTHIA_13 = tuple(name for name in SYNTHIA_CLASSES if name not in ("wall", "fence", "pole"))
KITTI_10 = (
    "road", "building", "pole", "traffic light", "traffic sign",
    "vegetation", "terrain", "sky", "car", "truck",
)  # fmt: skip


def _table(values: Iterable[int], void: int) -> ClassTable:
    named = {name: (value,) for name, value in zip(CITYSCAPES_CLASSES, values, strict=True)}
    return ClassTable(named, (void,), ignores_rest=True)


def restricted(table: ClassTable, names: Iterable[str]) -> ClassTable:
    """Only the named classes of a benchmark's table; the others' pixels are ignored."""
    kept = set(map(name_key, names))
    return replace(table, values={n: v for n, v in table.values.items() if name_key(n) in kept})


def class_subsets(classes: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """A model with SYNTHIA's 16 classes is by custom scored on 13 of them too."""
    return {"16": SYNTHIA_CLASSES, "13": SYNTHIA_13} if set(classes) == set(SYNTHIA_CLASSES) else {}


LABEL_IDS = _table(_LABEL_IDS, void=0)
TRAIN_IDS = _table(range(len(CITYSCAPES_CLASSES)), void=255)
SYNTHIA_IDS = _table(_SYNTHIA_IDS, void=0)

PRESETS = {
    "cityscapes": LABEL_IDS,
    "cityscapes-train-ids": TRAIN_IDS,
    "synthia16": restricted(LABEL_IDS, SYNTHIA_CLASSES),
    "synthia13": restricted(LABEL_IDS, SYNTHIA_13),
    "kitti10": restricted(LABEL_IDS, KITTI_10),
}
"""On a benchmark's own layout a preset only chooses classes; elsewhere it gives values too."""
