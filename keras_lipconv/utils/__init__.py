"""Argument checks, type aliases, files, formats and progress."""
