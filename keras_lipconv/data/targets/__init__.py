"""Targets other than one class: numbers, rows of labels, masks and images."""
