"""OmniDocBench v1.5 end to end: a page's Markdown against its annotation."""
