"""A teacher: what it may be, how it is checked, and how its labels are made and kept."""
