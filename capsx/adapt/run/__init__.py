"""Runs the module as an Architecture, using what was detected."""
