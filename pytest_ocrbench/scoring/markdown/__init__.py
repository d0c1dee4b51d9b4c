"""Pages written in Markdown, HTML or both: reading them, and the `markdown` scorer."""
