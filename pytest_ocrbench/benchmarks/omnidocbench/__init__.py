"""All that is particular to OmniDocBench."""
