"""Where work comes from and goes back to: RabbitMQ, the ordered table, and replay jobs."""
