"""Model files: weights and card in one safetensors file, which cannot hold code."""

import json
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from segshift.core.errors import InputError
from segshift.core.files import require_known_version, writing
from segshift.core.settings import parse_settings
from segshift.models.card import MODEL_FORMAT, Model, ModelCard
from segshift.models.zoo import build_network


def model_file(path: str | Path) -> Path:
    """The model file of a run folder, or `path` itself."""
    file = Path(path) / "model.safetensors" if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise InputError(f"There is no model at {file}. Give a run folder or a model file.")
    return file


def save_model(model: Model, path: Path) -> None:
    state = {name: value.cpu().contiguous() for name, value in model.network.state_dict().items()}
    with writing(path) as partial:
        metadata = {"segshift": model.card.model_dump_json()}
        partial.write_bytes(safetensors.torch.save(state, metadata))


def load_model(path: str | Path) -> Model:
    file = model_file(path)
    with safetensors.safe_open(file, "pt") as stored:
        fields = json.loads(stored.metadata()["segshift"])
    require_known_version(file, "model", fields.get("format_version"), MODEL_FORMAT)
    card = parse_settings(ModelCard, fields, str(file))
    with torch.random.fork_rng(devices=[]):
        network = build_network(card.network, len(card.classes), card.pixels.bands, "none")
    network.load_state_dict(safetensors.torch.load_file(file))
    return Model(network.eval(), card)
