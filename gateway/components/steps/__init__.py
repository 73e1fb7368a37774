"""What a route does to a message before its target: decode, validate, filter, enrich, transform, python."""
