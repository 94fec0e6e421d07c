"""Writing an inference model in formats that run without this library."""
