"""The table of rules, and the one walk that consults it."""

import collections

import keras
import numpy as np
import pytest
from keras import layers

import keras_lipconv as klc
from keras_lipconv.certification.rounding import Allowance
from keras_lipconv.certification.rules import lookup
from keras_lipconv.certification.rules.lookup import NoRule, rule_for
from keras_lipconv.certification.walk import Walk
from keras_lipconv.graph.kinds import KEPT_WHOLE
from keras_lipconv.layers.frozen import traced_op
from tests.oracles import BACKEND, array, model_of, normal


@pytest.mark.skipif(BACKEND == "jax", reason="the count is the same, and compiling is slow")
def test_certify_solves_no_eigenvalue_problem_twice(monkeypatch):
    model = model_of(
        (4, 5, 2),
        layers.Conv2D(4, 2),
        layers.BatchNormalization(),
        klc.layers.SLLConv2D(3),
        klc.layers.SOCConv2D(4),
        klc.COCKConv2D(4),
        layers.Flatten(),
        layers.Dense(6, "relu"),
        layers.Dense(5, "softplus"),
        layers.Dense(3),
    )
    solved = collections.Counter()
    solve = np.linalg.eigvalsh

    def counted(matrices):
        if np.size(matrices):
            solved[np.asarray(matrices).tobytes()] += 1
        return solve(matrices)

    monkeypatch.setattr(np.linalg, "eigvalsh", counted)
    certificate = klc.certify(model, normal(2, 4, 5, 2))
    assert certificate.feature_bound  # The model was also split at its head.
    assert len(solved) > 10
    assert set(solved.values()) == {1}


def test_a_part_shares_the_work_and_has_the_bounds_of_a_walk_of_its_own():
    first = layers.Dense(4)
    second = layers.Dense(4)
    third = layers.Dense(2, "tanh")
    whole = Walk(model_of((3,), first, second, third))
    start = keras.Input((4,))
    top = keras.Model(start, third(second(start)))
    part = whole.part(top)
    alone = Walk(top)
    assert [node.rule for node in part.nodes] == [node.rule for node in whole.nodes[1:]]
    assert part.rows() == alone.rows()
    assert part.bound == pytest.approx(
        np.linalg.norm(array(second.kernel) @ array(third.kernel), 2)
    )
    assert Allowance(part).slope == Allowance(alone).slope


def test_a_layer_has_a_node_for_each_shape_that_it_is_applied_to():
    x = keras.Input((4, 1))
    pool = layers.GlobalAveragePooling1D(keepdims=True)
    walk = Walk(keras.Model(x, pool(pool(x))))
    assert [row.bound for row in walk.rows()] == pytest.approx([0.5, 1])


def test_each_traced_function_has_a_rule():
    def has_rule(function, constant_shape):
        layer = klc.layers.TracedOp(function, constant_shape=constant_shape)
        return not isinstance(rule_for(layer, (None, 2)), NoRule)

    alone = {function for function in traced_op.FUNCTIONS if has_rule(function, None)}
    with_constant = {function for function in traced_op.FUNCTIONS if has_rule(function, (2,))}
    assert with_constant == {*traced_op.ARITHMETIC, "einsum"}
    assert alone == set(traced_op.FUNCTIONS) - {"multiply", "divide", "einsum"}


def test_the_second_of_two_tensors_that_pass_through_one_layer_is_the_one_certified():
    x = keras.Input((2,))
    _, negated = layers.Identity()([x, layers.Rescaling(-1.0)(x)])
    model = keras.Model(x, negated)
    samples = normal(4, 2)
    certificate = klc.certify(model, samples)
    np.testing.assert_array_equal(certificate.predictions, array(model(samples)).argmax(1))


def test_a_registered_bound_replaces_a_stock_rule_and_its_softmax_is_still_looked_through(
    monkeypatch,
):
    monkeypatch.setattr(lookup, "_BY_CLASS", dict(lookup._BY_CLASS))
    model = model_of((2,), layers.Dense(2, "softmax", kernel_initializer="identity"))
    try:
        klc.register_bound(layers.Dense, lambda layer: 5.0)
        klc.register_bound(layers.Dense, lambda layer: 4.0)
        certificate = klc.certify(model, np.array([[8.0, 0.0]]))
    finally:
        KEPT_WHOLE.discard(layers.Dense)
    assert certificate.radii[0] == pytest.approx(8 / (4 * 2**0.5), rel=1e-4)
