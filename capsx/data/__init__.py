"""Readers of images, masks, folders, listings and arrays, and views of a data set."""
