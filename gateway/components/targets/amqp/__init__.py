"""The `amqp` target."""
