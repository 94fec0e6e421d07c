"""`python -m keras_lipconv`, the same as the `keras-lipconv` command."""

from keras_lipconv.cli.main import run

if __name__ == "__main__":
    run()
