"""The `xml` format."""
