"""The `python` target."""
