"""Whole-dataset analyses: classification, routing, robustness, rankings and calibration.

Each has a file that runs a model, and one that holds its finished values. `capsx.report` imports
only the latter.
"""
