"""The folder `paper/` beside a page: its figures, tables and methods, ready for LaTeX."""
