"""Teachers: models, or folders of probabilities that any other program has written."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from segshift.core.classes import CLASSES_FILE, name_key, numbered_names, read_classes
from segshift.core.errors import InputError
from segshift.core.files import content_digest, digest, stamp
from segshift.core.limits import MAX_CLASSES
from segshift.data.folders import ImageFolder
from segshift.data.rasters import ImageFile, Raster, Window
from segshift.inference.predictor import load_predictor
from segshift.models.storage import model_file
from segshift.ops.pixels import resize


class ModelTeacher:
    def __init__(
        self, name: str, model: Path, device: str | torch.device, exact: bool = False
    ) -> None:
        self.name, self.predictor = name, load_predictor(model, device, exact=exact)
        self.classes = self.predictor.card.classes
        self.stamp = content_digest(model_file(model))
        self._origin = model, str(device).partition(":")[0], exact

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"predictor": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Another rank loads the model itself, onto its own device."""
        model, device, exact = state["_origin"]
        vars(self).update(state, predictor=load_predictor(model, device, exact=exact))

    def probabilities(
        self, image: ImageFile, window: Window, raster: Raster, flip: bool, scales: Sequence[float]
    ) -> Tensor:
        return self.predictor.raster_probabilities(raster, flip=flip, scales=scales)


class FolderTeacher:
    """One C×H×W `.npy` for each target image: float, or uint8 out of 255, at any resolution."""

    def __init__(self, name: str, root: Path, target: ImageFolder, classes: Sequence[str]) -> None:
        self.name, self.root = name, root
        channels = {len(self._open(image)) for image in target.images}
        self.classes = channel_names(root) or tuple(classes) or numbered_names(max(channels))
        if channels != {len(self.classes)} or len(self.classes) > MAX_CLASSES:
            raise InputError(
                f"The arrays in {root} have {' or '.join(map(str, sorted(channels)))} channels, "
                f"for {len(self.classes)} classes. Save them as C×H×W, and name the channels in "
                f"{root / CLASSES_FILE}."
            )
        self.stamp = digest([self.classes, stamp(map(self._path, target.images))])

    def _path(self, image: ImageFile) -> Path:
        return self.root / f"{image.name}.npy"

    def _open(self, image: ImageFile) -> np.ndarray:
        path = self._path(image)
        if not path.is_file():
            raise InputError(
                f"{self.root} is neither a run folder nor a folder of probabilities: "
                f"it has no model.safetensors, and no {image.name}.npy for {image.path}."
            )
        try:
            array = np.lib.format.open_memmap(path, mode="r")
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {path}: {error}. Save it again with np.save.") from error
        if (
            array.ndim != 3
            or not array.size
            or not (array.dtype.kind == "f" or array.dtype == "u1")
        ):
            raise InputError(f"{path} is {array.dtype} {array.shape}. Save C×H×W float or uint8.")
        return array

    def probabilities(
        self, image: ImageFile, window: Window, raster: Raster, flip: bool, scales: Sequence[float]
    ) -> Tensor:
        array = self._open(image)
        rows = _span(window.top, window.height, array.shape[1] / image.height)
        columns = _span(window.left, window.width, array.shape[2] / image.width)
        part = torch.from_numpy(array[:, rows, columns].astype(np.float32))
        part /= 255 if array.dtype == np.uint8 else 1
        if not (part.min() >= 0 and part.max() <= 1.001):
            raise InputError(
                f"{self._path(image)} holds values outside 0 to 1. Save probabilities, not logits."
            )
        return resize(part[None], (window.height, window.width))[0]


Teacher = ModelTeacher | FolderTeacher


def joint_classes(class_sets: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Every class of every set once, in the order of first appearance."""
    first: dict[str, str] = {}
    for names in class_sets:
        if first and first.keys().isdisjoint(map(name_key, names)):
            raise InputError(
                f"A teacher's classes ({', '.join(names)}) share no name with the others' "
                f"({', '.join(first.values())}). Name them alike in {CLASSES_FILE}."
            )
        for name in names:
            first.setdefault(name_key(name), name)
    if len(first) > MAX_CLASSES:
        raise InputError(f"Together the teachers have more than {MAX_CLASSES} classes.")
    return tuple(first.values())


def positions(names: Sequence[str], among: Sequence[str]) -> list[int]:
    keys = [name_key(name) for name in among]
    return [keys.index(name_key(name)) for name in names]


def channel_names(root: Path) -> tuple[str, ...]:
    """What a folder of probabilities calls its channels, if it names them."""
    if not (path := root / CLASSES_FILE).exists():
        return ()
    table = read_classes(path).values
    if sorted(table.values()) != [(channel,) for channel in range(len(table))]:
        raise InputError(f"{path} must give each class one channel, counting from 0.")
    return tuple(sorted(table, key=table.__getitem__))


def _span(start: int, length: int, factor: float) -> slice:
    first = int(start * factor + 1e-6)
    return slice(first, max(round((start + length) * factor), first + 1))
