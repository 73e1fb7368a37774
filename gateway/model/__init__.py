"""What a message is, and what becomes of it: data and pure functions, with no I/O."""
