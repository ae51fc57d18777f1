"""Finds the decoder, and the way to call it."""
