"""Makes an Architecture of someone else's nn.Module, by watching it run."""
