"""All that is particular to SARD."""
