"""Summaries, tables, figures and the HTML page."""
