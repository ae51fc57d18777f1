"""Calls that compute and then write a report."""
