"""A setting of TensorFlow's oneDNN kernels in which a product ends the process."""

import functools

from keras_lipconv.ops.devices import is_tensorflow_cpu


def require_bfloat16() -> None:
    """Raise where a matrix product in bfloat16 would be a segmentation fault.

    TensorFlow hands bfloat16 to oneDNN if the processor has AVX-512, even when oneDNN may not use
    that. oneDNN then makes no kernel, and TensorFlow's products run the missing one.
    """
    if not is_tensorflow_cpu() or _has_bfloat16_kernels():
        return
    raise ValueError(
        "TensorFlow would crash in bfloat16: it gives that type to oneDNN, which has no kernels "
        "for it here. That happens when ONEDNN_MAX_CPU_ISA or DNNL_MAX_CPU_ISA is below "
        "AVX512_CORE. Unset that variable, set TF_ENABLE_ONEDNN_OPTS=0, or compute in float32."
    )


@functools.cache
def _has_bfloat16_kernels() -> bool:
    """Try a softmax, which lacks its kernel when a product does, but raises."""
    import tensorflow as tf

    with tf.init_scope():  # So that it runs now, also while a graph is traced.
        try:
            tf.nn.softmax(tf.zeros((2, 4), "bfloat16"))
        except tf.errors.AbortedError:
            return False
    return True
