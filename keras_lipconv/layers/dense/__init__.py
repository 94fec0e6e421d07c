"""Dense layers whose kernel is computed from their weights."""
