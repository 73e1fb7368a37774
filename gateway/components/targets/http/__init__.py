"""The `http` target."""
