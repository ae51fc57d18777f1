"""A benchmark's tables, charts and page. They are drawn from stored results, and run no model."""
