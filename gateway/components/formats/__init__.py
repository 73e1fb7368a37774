"""How a body is read and written."""
