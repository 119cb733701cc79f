"""Scoring teachers without labels, and fusing what they say."""
