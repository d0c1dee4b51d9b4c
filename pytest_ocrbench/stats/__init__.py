"""Aggregates, intervals, paired tests and blame. Nothing here knows a limit."""
