"""Adapt a small segmentation model to a domain that has no labels."""
