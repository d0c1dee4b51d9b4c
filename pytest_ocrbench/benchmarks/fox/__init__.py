"""All that is particular to Fox."""
