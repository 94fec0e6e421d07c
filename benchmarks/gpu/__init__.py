"""All that waits for a GPU: tests, timings, a search and long runs. For TensorFlow or JAX."""
