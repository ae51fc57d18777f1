"""Every built-in, registered in pyproject.toml as anyone else's would be."""
