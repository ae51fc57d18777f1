"""Finds the primary capsules, and where their cells look."""
