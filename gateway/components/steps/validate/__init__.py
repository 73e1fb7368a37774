"""The `validate` step: by JSON Schema, XSD or pydantic model. It never changes the body."""
