"""Whole-dataset analyses of class capsules: rankings, calibration and runners-up."""
