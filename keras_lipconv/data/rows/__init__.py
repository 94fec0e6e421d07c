"""Rows with categories, dates or missing cells, on their way to becoming numbers."""
