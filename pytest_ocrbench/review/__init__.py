"""A person judges two runs where they differ, or transcribes the pages on which they do."""
