"""Signals, and their maps in time and in frequency."""
