"""Search k and t for the best certified accuracy, with a stock KerasTuner tuner."""

import tempfile

import keras_tuner

import keras_lipconv as klc

data = klc.data.load("digits", validation=0.2)
space = {"k": (2, 5), "t": (None, 4)}
hypermodel = klc.tuning.FamilyHyperModel(
    "widelipnet-3", data.image_shape, space=space, k_per="model", width=4, augment="none"
)
with tempfile.TemporaryDirectory() as folder:
    tuner = keras_tuner.RandomSearch(hypermodel, hypermodel.objective, 2, directory=folder, seed=1)
    tuner.search(data.train, validation_data=data.validation, epochs=3, verbose=0)
    winner = tuner.get_best_models()[0]
print(tuner.get_best_hyperparameters()[0].values)
print(
    "Certified on the test split: "
    f"{klc.certify(winner, data.test).certified_accuracy(36 / 255):.1%}"
)
