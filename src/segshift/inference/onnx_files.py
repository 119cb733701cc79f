"""Opening ONNX files: our own exports, and outside ones with a YAML file beside them."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import onnx
import safetensors.torch
import torch
from pydantic import Field, model_validator
from torch import Tensor

from segshift.core.errors import InputError
from segshift.core.files import require_known_version
from segshift.core.progress import say
from segshift.core.settings import parse_settings
from segshift.core.yaml_files import read_yaml
from segshift.inference.backends import Backend, OnnxBackend, open_session
from segshift.inference.identity import weights_digest
from segshift.models.card import MODEL_FORMAT, ModelCard
from segshift.ops.pixels import resize

WRAPPER = "segshift/"
"""Starts the name of every node that an export adds before and after the network."""
NETWORK_INPUT = "working_image"
NETWORK_OUTPUT = "scores"

CARD_KEY = "segshift"
ALIGN_CORNERS_KEY = "segshift_align_corners"
DIGEST_KEY = "segshift_digest"
"""Only in a file that computes exactly what the weights do: not int8, and of no fixed size."""
LOGITS_KEY = "segshift_logits"
"""Marks an export in the outside form as ours to replace."""


class OutsideCard(ModelCard):
    """The YAML file beside an outside model."""

    mean: tuple[float, ...]
    """Taken from each band, once its values run from 0 to 1."""
    std: tuple[float, ...]
    """What each band is then divided by."""
    size_multiple: int = Field(default=1, ge=1, le=1024)
    """The network takes only sides that are multiples of this."""

    @model_validator(mode="after")
    def _require_consistent(self) -> Self:
        bands = self.pixels.bands
        if len(self.mean) != bands or len(self.std) != bands or min(self.std) <= 0:
            raise ValueError(f"mean and std need {bands} values each, and std positive ones")
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("two classes have the same name")
        return self


class OutsideBackend:
    align_corners = False

    def __init__(self, graph: OnnxBackend, card: OutsideCard) -> None:
        self._graph, self._multiple = graph, card.size_multiple
        self._mean, self._std = torch.tensor([card.mean, card.std])[..., None, None]

    def __call__(self, images: Tensor) -> Tensor:
        height, width = (max(round(side / self._multiple), 1) for side in images.shape[-2:])
        fitted = resize(images, (height * self._multiple, width * self._multiple))
        return self._graph((fitted.cpu() - self._mean) / self._std).to(images.device)


def export_digest(graph: onnx.ModelProto, state: Mapping[str, Tensor]) -> str:
    """A key that ties a graph to the weights that it was made from."""
    return hashlib.sha256(graph.graph.SerializeToString()).hexdigest() + weights_digest(state)


def made_from(graph: onnx.ModelProto, weights: Path) -> bool:
    """Whether `graph` is the exact export of a model file, with neither changed since."""
    entries = metadata(graph)
    with _loading(weights), safetensors.safe_open(weights, "pt") as stored:
        card = json.loads(stored.metadata()[CARD_KEY])
        card.pop("checksum", None)
        same_card = card == json.loads(entries.get(CARD_KEY, "null"))
        state = safetensors.torch.load_file(weights)
    return same_card and entries.get(DIGEST_KEY) == export_digest(graph, state)


def metadata(graph: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in graph.metadata_props}


def read_graph(path: Path) -> onnx.ModelProto:
    with _loading(path):
        return onnx.load(path, format="protobuf", load_external_data=False)


def open_onnx(path: Path, graph: onnx.ModelProto) -> tuple[ModelCard, Backend]:
    """The card of the file that `graph` was read from, and a backend that gives its logits."""
    return _open_ours(path, graph) if CARD_KEY in metadata(graph) else _open_outside(path)


@contextmanager
def _loading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # protobuf's and ONNX Runtime's errors share no other base
        raise InputError(
            f"{path} is damaged or is not an ONNX model ({error}). Export or copy it again."
        ) from error


def _open_ours(path: Path, graph: onnx.ModelProto) -> tuple[ModelCard, Backend]:
    """Runs only the network inside, so that flips, scales and fusion have its scores."""
    entries = metadata(graph)
    with _loading(path):
        fields = json.loads(entries[CARD_KEY])
        require_known_version(path, "model", fields.get("format_version"), MODEL_FORMAT)
        card = parse_settings(ModelCard, fields, str(path))
        _unwrap(graph.graph)
        session = open_session(graph.SerializeToString())
        align_corners = json.loads(entries[ALIGN_CORNERS_KEY])
    return card, _backend(session, path, align_corners)


def _unwrap(graph: onnx.GraphProto) -> None:
    for index in reversed(range(len(graph.node))):
        if graph.node[index].name.startswith(WRAPPER):
            del graph.node[index]
    described = {value.name: value for value in graph.value_info}
    for ends, name in ((graph.input, NETWORK_INPUT), (graph.output, NETWORK_OUTPUT)):
        del ends[:]
        ends.append(described[name])


def _backend(session: object, path: Path, align_corners: bool = False) -> OnnxBackend:
    backend = OnnxBackend(session, path, align_corners=align_corners)
    if backend.fixed_size:
        height, width = backend.fixed_size
        say(f"The network in {path} takes only {width}×{height}: every image is resized to that.")
    return backend


def _open_outside(path: Path) -> tuple[ModelCard, Backend]:
    with _loading(path):
        session = open_session(path)
    beside = path.with_suffix(".yaml")
    card = _read_outside_card(beside, path)
    inputs, scores = session.get_inputs(), session.get_outputs()[0]
    takes_images = [(each.type, len(each.shape)) for each in inputs] == [("tensor(float)", 4)]
    if not takes_images or len(scores.shape) != 4:
        raise InputError(
            f"{path} must take one float32 input of N×bands×H×W and give logits of "
            "N×classes×H×W first. Export it in that form."
        )
    if isinstance(bands := inputs[0].shape[1], int) and bands != card.pixels.bands:
        raise InputError(
            f"{path} takes {bands} bands on its second axis, but {beside} describes "
            f"{card.pixels.bands}. Give `pixels` there, with a low and a high value for each band."
        )
    backend = OutsideBackend(_backend(session, path), card)
    channels = scores.shape[1]
    if not isinstance(channels, int):
        channels = backend(torch.zeros(1, card.pixels.bands, 224, 224)).shape[1]
    if channels != len(card.classes):
        raise InputError(
            f"{path} gives {channels} logits a pixel, but {beside} lists {len(card.classes)} "
            "classes. List one class for each, in order."
        )
    return ModelCard(**{name: getattr(card, name) for name in ModelCard.model_fields}), backend


def _read_outside_card(beside: Path, path: Path) -> OutsideCard:
    if not beside.is_file():
        raise InputError(
            f"{path} was not written by `segshift export`, so it needs {beside} with its classes "
            "and normalisation, such as:\nclasses: [background, road]\n"
            "mean: [0.485, 0.456, 0.406]\nstd: [0.229, 0.224, 0.225]"
        )
    fields = read_yaml(beside)
    if isinstance(fields, dict) and "classes" in fields:
        fields["classes"] = read_yaml(beside, as_text=True)["classes"]
    card = parse_settings(OutsideCard, fields, str(beside))
    require_known_version(beside, "model", card.format_version, MODEL_FORMAT)
    return card
