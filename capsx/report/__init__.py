"""Figures, tables and HTML. This draws values and computes none."""
