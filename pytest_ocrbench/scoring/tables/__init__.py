"""Tables: their cells, the syntaxes that write them, TEDS, and how two of them differ."""
