"""`python -m keras_lipconv`: the `keras-lipconv` command, once Python has imported Keras."""

from keras_lipconv.cli.main import run

if __name__ == "__main__":
    run()
