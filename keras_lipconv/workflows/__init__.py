"""Whole jobs, from data to a run folder."""
