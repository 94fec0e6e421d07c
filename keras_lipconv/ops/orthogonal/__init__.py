"""Ways to turn free weights into orthogonal matrices and kernels."""
