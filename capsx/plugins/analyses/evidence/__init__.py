"""What a model has learnt: the kinds of place that it looks at."""
