"""The training loop and the checkpoint format."""
