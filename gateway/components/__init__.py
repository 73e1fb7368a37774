"""What a route is built from. Each source, format, step and target is one folder."""
