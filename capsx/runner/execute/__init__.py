"""The second stage: the tasks of a plan that are not yet stored, run here or on Ray."""
