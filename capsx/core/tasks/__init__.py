"""What a label is, and when a model is right. Nothing outside this folder asks which task it has."""
