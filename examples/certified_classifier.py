"""Train a 1-Lipschitz classifier, certify it, and try to break the certificates."""

import keras

import keras_lipconv as klc

data = klc.data.load("digits", validation=0.1)
model = klc.models.LipConvNet(width=8, input_shape=data.image_shape)
model.compile(keras.optimizers.Adam(3e-3), klc.losses.OffsetCrossEntropy())
watch = klc.callbacks.Certify(data.validation, epsilon=36 / 255)
model.fit(*data.train.arrays(), epochs=8, callbacks=[watch], verbose=2)

x, y = data.test.arrays()
certificate = klc.certify(model, x, y)
print(f"Clean {certificate.accuracy:.1%}, certified {certificate.certified_accuracy(36 / 255):.1%}")
broken = klc.attacks.audit(model, x[:64], steps=10).broken
print(f"PGD broke {len(broken)} of 64 certificates.")
