"""The first stage: from a grid to a checked `Plan`."""
