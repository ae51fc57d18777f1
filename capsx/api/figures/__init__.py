"""The figures and files of an explanation."""
