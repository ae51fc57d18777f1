"""The files that mark where the evidence truly is."""
