"""Estimates and their intervals, accuracy, and paired comparisons. Nothing here runs a model."""
