"""Convolutions whose kernel is computed from their weights."""
