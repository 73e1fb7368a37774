"""Tries messages: their calls, the chain that each request passes, and what follows from an outcome."""
