"""All that is particular to GutenOCR's grounded tasks."""
