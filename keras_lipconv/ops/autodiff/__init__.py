"""Derivatives, the same way on every backend."""
