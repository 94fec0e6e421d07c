"""Unlabelled samples, the views of them that a teacher labels, and batches with soft labels."""
