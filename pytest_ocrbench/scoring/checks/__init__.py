"""Checks: facts about a page that an answer keeps or breaks, in olmOCR-Bench's form."""
