"""All that is particular to CHURRO-DS."""
