"""From an image file to a model's input, and what that does to distances."""
