"""The two papers' experiments. Each module has `PRESETS`, `measure`, `section` and `plot`."""
