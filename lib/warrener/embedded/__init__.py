"""Stand-ins for RabbitMQ, MongoDB and Redis, for development, the demo and tests."""

from warrener.embedded.servers import EmbeddedServers, embedded_servers

__all__ = ["EmbeddedServers", "embedded_servers"]
