"""Finds the class scores and the class capsules among a module's outputs."""
