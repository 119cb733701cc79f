"""The classes that the driving benchmarks, and the checkpoints trained on them, share."""

CITYSCAPES_CLASSES = (
    "road",
    "sidewalk",
    "building",
    "wall",
    "fence",
    "pole",
    "traffic light",
    "traffic sign",
    "vegetation",
    "terrain",
    "sky",
    "person",
    "rider",
    "car",
    "truck",
    "bus",
    "train",
    "motorcycle",
    "bicycle",
)
"""In the order of their trainIds."""

SYNTHIA_CLASSES = tuple(
    name for name in CITYSCAPES_CLASSES if name not in ("terrain", "truck", "train")
)
