"""Loads and calls the project's own Python functions."""
