"""Fitting under `MultiWorkerMirroredStrategy`."""

import functools

import keras

from keras_lipconv.data.batches import TrainingBatches
from keras_lipconv.training.distribution import Runtime


def fit_across_workers(
    model: keras.Model,
    runtime: Runtime,
    batches: TrainingBatches,
    epochs: range,
    callbacks: keras.callbacks.CallbackList,
) -> None:
    """Do what `fit` does, which fails under `MultiWorkerMirroredStrategy` in Keras 3.

    Every worker draws the same global batches and trains on its share of each.
    """
    import tensorflow as tf

    strategy = runtime.strategy
    assert strategy, "Several workers have a strategy."

    def own_share(context: tf.distribute.InputContext) -> tf.data.Dataset:
        local = strategy.num_replicas_in_sync // context.num_input_pipelines
        first = context.input_pipeline_id * local
        return batches.dataset(epochs, range(first, first + local), strategy.num_replicas_in_sync)

    step = tf.function(functools.partial(strategy.run, model.train_step), autograph=False)
    iterator = iter(strategy.distribute_datasets_from_function(own_share))
    callbacks.on_train_begin()
    for epoch in epochs:
        model.reset_metrics()
        callbacks.on_epoch_begin(epoch)
        for _ in range(batches.steps):
            step(args=(next(iterator),))
        logs = {name: float(value) for name, value in model.get_metrics_result().items()}
        callbacks.on_epoch_end(epoch, logs)
    callbacks.on_train_end()
