"""Formulas as they are typeset, whatever the LaTeX that wrote them."""
