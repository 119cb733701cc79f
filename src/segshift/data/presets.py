"""The class tables of the street benchmarks."""

from collections.abc import Iterable
from dataclasses import replace

from segshift.core.classes import ClassTable, name_key

# In the order of Cityscapes' train ids: the Cityscapes label id, and SYNTHIA's id.
_STREET_IDS = {
    "road": (7, 3),
    "sidewalk": (8, 4),
    "building": (11, 2),
    "wall": (12, 21),
    "fence": (13, 5),
    "pole": (17, 7),
    "traffic light": (19, 15),
    "traffic sign": (20, 9),
    "vegetation": (21, 6),
    "terrain": (22, 16),
    "sky": (23, 1),
    "person": (24, 10),
    "rider": (25, 17),
    "car": (26, 8),
    "truck": (27, 18),
    "bus": (28, 19),
    "train": (31, 20),
    "motorcycle": (32, 12),
    "bicycle": (33, 11),
}

SYNTHIA_16 = tuple(name for name in _STREET_IDS if name not in ("terrain", "truck", "train"))
SYNTHIA_13 = tuple(name for name in SYNTHIA_16 if name not in ("wall", "fence", "pole"))
KITTI_10 = (
    "road", "building", "pole", "traffic light", "traffic sign",
    "vegetation", "terrain", "sky", "car", "truck",
)  # fmt: skip


def _table(values: Iterable[int], void: int) -> ClassTable:
    named = {name: (value,) for name, value in zip(_STREET_IDS, values, strict=True)}
    return ClassTable(named, (void,), ignores_rest=True)


def restricted(table: ClassTable, names: Iterable[str]) -> ClassTable:
    """Only the named classes of a benchmark's table; the others' pixels are ignored."""
    kept = set(map(name_key, names))
    return replace(table, values={n: v for n, v in table.values.items() if name_key(n) in kept})


def class_subsets(classes: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """A model with SYNTHIA's 16 classes is by custom scored on 13 of them too."""
    return {"16": SYNTHIA_16, "13": SYNTHIA_13} if set(classes) == set(SYNTHIA_16) else {}


LABEL_IDS = _table((ids[0] for ids in _STREET_IDS.values()), void=0)
TRAIN_IDS = _table(range(len(_STREET_IDS)), void=255)
SYNTHIA_IDS = _table((ids[1] for ids in _STREET_IDS.values()), void=0)

PRESETS = {
    "cityscapes": LABEL_IDS,
    "cityscapes-train-ids": TRAIN_IDS,
    "synthia16": restricted(LABEL_IDS, SYNTHIA_16),
    "synthia13": restricted(LABEL_IDS, SYNTHIA_13),
    "kitti10": restricted(LABEL_IDS, KITTI_10),
}
"""On a benchmark's own layout a preset only chooses classes; elsewhere it gives values too."""
