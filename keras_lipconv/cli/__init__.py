"""The `keras-lipconv` command: flags in, one library call, text out."""
