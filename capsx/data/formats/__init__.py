"""A reader for each format of image file gives a `StoredImage`, which `floats` scales."""
