"""The words of a methods section. They say what a run recorded, and never what a default is."""
