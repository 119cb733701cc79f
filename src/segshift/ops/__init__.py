"""Augmentations, masks, losses and uncertainty: tensors in, tensors out."""
