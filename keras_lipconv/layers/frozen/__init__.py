"""The fixed layers that inference models are made of."""
