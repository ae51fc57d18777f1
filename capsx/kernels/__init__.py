"""Fast paths. Each file states the plain formula that it equals."""
