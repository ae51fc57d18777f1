"""Images and labels in a NumPy `.npz`."""
