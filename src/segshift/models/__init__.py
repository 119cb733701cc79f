"""Segmentation networks, their weights and their files."""
