"""Bound the Wasserstein-1 distance between handwritten threes and eights from below.

SciPy gives the exact value, by matching the images in pairs. Writes `wasserstein.png`.
"""

import keras
import matplotlib.pyplot as plt
import numpy as np
import scipy

import keras_lipconv as klc

images, labels = klc.data.load("digits").train.arrays()
first, second = (images[labels == digit][:120].reshape(120, -1) for digit in (3, 8))
costs = scipy.spatial.distance.cdist(first, second)
exact = costs[scipy.optimize.linear_sum_assignment(costs)].mean()
print(f"Exact: {exact:.3f}")

keras.utils.set_random_seed(0)
# A plain critic grows without end, so each unit's weights are kept short.
short = {"kernel_constraint": keras.constraints.MaxNorm(1)}
hidden = [keras.layers.Dense(128, "relu", **short) for _ in range(3)]
stock = keras.Sequential([keras.Input((64,)), *hidden, keras.layers.Dense(1, **short)])
ours = klc.models.LipMLP(3, width=128, input_shape=(64,), mean=first.mean(0))

x, sides = np.concatenate([first, second]), np.repeat([1, -1], 120)
for name, critic in (("Dense", stock), ("LipMLP", ours)):
    schedule = keras.optimizers.schedules.CosineDecay(0.01, 1000)
    critic.compile(keras.optimizers.Adam(schedule), klc.losses.KR())
    found = []
    for _ in range(20):
        for _ in range(50):
            critic.train_on_batch(x, sides)
        found.append(klc.certification.wasserstein_lower_bound(critic, first, second))
    print(f"{name}: at least {max(found):.3f}, {max(found) / exact:.1%} of the exact value")
    plt.plot(np.arange(1, 21) * 50, found, label=name)

plt.axhline(exact, color="black", linestyle="--", label="exact")
plt.gca().set(xlabel="training steps", ylabel="proven lower bound", ylim=0)
plt.legend()
plt.savefig("wasserstein.png", dpi=80)
plt.close()
