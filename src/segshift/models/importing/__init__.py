"""Published checkpoints, turned into model files."""

from segshift.models.importing.convert import import_checkpoint

__all__ = ["import_checkpoint"]
