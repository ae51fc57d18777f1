"""Reading images and labelled data from disk, and writing files safely."""
