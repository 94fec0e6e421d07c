"""Writing an inference model to a file."""
