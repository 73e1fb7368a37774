"""Incidents: measuring, deciding, and telling people."""
