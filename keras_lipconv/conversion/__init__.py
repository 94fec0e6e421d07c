"""Turning the convolutions of a trained model into PSD layers."""
