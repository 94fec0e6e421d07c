"""Recipes, the run folder and distribution. `config` imports no backend; the rest do."""
