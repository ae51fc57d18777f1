"""Checks how a module copes with batches, devices, memory layouts and black images."""
