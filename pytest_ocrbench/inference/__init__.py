"""Gets the answers: from a model in a host process or in this one, the cache, or a file."""
