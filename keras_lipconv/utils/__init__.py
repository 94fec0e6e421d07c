"""Argument checks, type aliases, files and formats. Nothing here imports a backend."""
