"""The start of the `keras-lipconv` command, which must come before `import keras_lipconv`.

That import brings in Keras and its backend, which takes seconds and writes to the terminal. So
`--help` and mistyped flags are answered here, from `flags.json`, which `docs/generate.py` writes.
"""
