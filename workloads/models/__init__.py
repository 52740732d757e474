"""The architectures, with no knowledge of how they are exported."""
