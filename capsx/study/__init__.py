"""Studies of a model on a whole data set: `inspection` and `ranking`."""
