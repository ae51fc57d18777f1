"""The commands: each parses, calls the library and prints. None imports torch to show help."""
