"""Sources other than a queue. Each publishes into the route's queue."""
