"""Finds the couplings and the routed layers."""
