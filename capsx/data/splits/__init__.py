"""Dividing a data set, so that no group and no picture lies on two sides."""
