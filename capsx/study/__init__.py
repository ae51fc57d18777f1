"""Whole-dataset analyses of class capsules: rankings, calibration and runners-up.

`measuring`, `ranking`, `examples` and `morph` run a model. The other files hold finished values,
and are the only ones that `capsx.report` may import.
"""
