"""Layers that move, pool or merge values."""
