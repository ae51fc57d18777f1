"""`compare`: two models on the images that neither has seen."""
