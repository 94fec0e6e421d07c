"""The convolution of orthogonal mode, which gives each band of frequencies a matrix."""
