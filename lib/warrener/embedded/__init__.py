"""Stand-ins for RabbitMQ, MongoDB and Redis, for development, the demo and tests."""

from warrener.embedded.servers import EmbeddedError, EmbeddedServers, embedded_servers

__all__ = ["EmbeddedError", "EmbeddedServers", "embedded_servers"]
