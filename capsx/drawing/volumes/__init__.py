"""Volumes and their maps, as slices."""
