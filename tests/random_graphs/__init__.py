"""Seeded random models, written as people write them, and the checks that they must pass."""
