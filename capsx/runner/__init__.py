"""Plans a grid, runs its tasks, stores each result, and aggregates them."""
