"""From options to a frozen `Plan`, one way to `fit` it, and the folder in which a run is kept."""
