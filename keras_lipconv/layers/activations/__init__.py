"""Layers that act along the channels."""
