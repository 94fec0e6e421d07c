"""The `keras-lipconv` command. Its modules import a backend only once the flags have passed."""
