"""All that is particular to olmOCR-Bench."""
