"""Backbones from timm, with their pretrained weights."""

from pathlib import Path
from typing import Any

from segshift.core.errors import InputError, suggestion

Weights = str | Path
""""pretrained", "none", or a file of backbone weights."""


def timm_backbone(name: str, bands: int, weights: Weights, **options: Any) -> Any:
    """timm adapts the first layer of pretrained weights to the number of bands."""
    import timm

    if not timm.is_model(name) or ":" in name:
        raise InputError(f"timm has no backbone '{name}'.{suggestion(name, timm.list_models())}")
    if weights == "none":
        return timm.create_model(name, in_chans=bands, **options)
    if weights != "pretrained":
        options["pretrained_cfg_overlay"] = {"file": str(weights)}
    try:
        return timm.create_model(name, pretrained=True, in_chans=bands, **options)
    except Exception as error:
        raise InputError(
            f"Cannot get the weights of {name}: {error}. Give a file with --weights FILE."
        ) from error
