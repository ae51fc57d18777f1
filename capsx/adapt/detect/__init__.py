"""Finds the scores, capsules, routing and decoder in a recorded pass."""
