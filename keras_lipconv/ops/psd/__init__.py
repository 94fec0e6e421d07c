"""Convolutions with positive semidefinite or low-rank taps, and fitting such taps."""
