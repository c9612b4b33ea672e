"""How a worker's MongoDB, Redis and cache are opened and used."""
