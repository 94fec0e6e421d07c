"""Tell malignant tumours from benign ones with the HKR loss, beside a stock `Dense` network.

The data is scikit-learn's copy of Breast Cancer Wisconsin. Writes `tabular.png`.
"""

import keras
import matplotlib.pyplot as plt
import numpy as np
from sklearn import datasets, model_selection

import keras_lipconv as klc

x, y = datasets.load_breast_cancer(return_X_y=True)
x, x_test, y, y_test = model_selection.train_test_split(x, y, stratify=y, random_state=0)
# The columns have different units, so radii are easier to read in standard deviations.
x, x_test = ((part - x.mean(0)) / x.std(0) for part in (x, x_test))

keras.utils.set_random_seed(0)
hidden = [keras.layers.Dense(64, "relu") for _ in range(3)]
stock = keras.Sequential([keras.Input((30,)), *hidden, keras.layers.Dense(1)])
stock.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
ours = klc.models.LipMLP(3, width=64, input_shape=(30,))
ours.compile("adam", klc.losses.HKR(hinge_weight=10, margin=1))

radii = np.linspace(0, 3, 61)
for name, model in (("Dense", stock), ("LipMLP", ours)):
    model.fit(x, y, epochs=30, verbose=0)
    found = klc.certify(model, x_test, y_test)
    broken = klc.attacks.audit(model, x_test).broken
    print(
        f"{name}: {found.accuracy:.1%} clean, {found.certified_accuracy(1):.1%} certified at 1, "
        f"bound {found.lipschitz_bound:.2f}; an attack broke {len(broken)} radii"
    )
    plt.plot(radii, [100 * found.certified_accuracy(radius) for radius in radii], label=name)

plt.gca().set(xlabel="L2 radius, in standard deviations", ylabel="certified accuracy, %")
plt.legend()
plt.savefig("tabular.png", dpi=80)
plt.close()
