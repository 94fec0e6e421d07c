import shlex

from keras_lipconv.cli import main
from keras_lipconv.reports import search_tables


def test_the_winners_command_reads_back_as_its_options():
    options = {
        "k": [3, None],
        "rank_ratio": [None, 0.25],
        "image_size": (48, 64),
        "train_radius": 72 / 255,
        "learning_rate": 0.00123456,
        "skip_corrupt": True,
    }
    flags = main.parse(shlex.split(search_tables.train_command(options)))
    assert {name: getattr(flags, name) for name in options} == options


def test_a_stored_zero_shows_as_the_word_that_it_stands_for():
    names = ("t", "rank_ratio", "rank_layer_3", "dropout")
    assert [search_tables.value_text(name, 0) for name in names] == ["auto", "none", "none", "0"]
