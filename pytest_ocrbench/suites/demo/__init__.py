"""All that is particular to the demo."""
