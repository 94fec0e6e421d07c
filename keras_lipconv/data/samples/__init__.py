"""Where decoded samples are kept, and how each is known again."""
