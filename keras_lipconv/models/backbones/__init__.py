"""Pretrained networks that turn images into features. They have no bound, so they only teach."""
