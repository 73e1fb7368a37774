"""The `postgres` target."""
