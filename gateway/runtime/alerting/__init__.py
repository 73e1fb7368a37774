"""From the workers' reports to incidents, and on to the channels that people watch."""
