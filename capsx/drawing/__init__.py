"""What all figures, tables and pages share. Each feature's own lie beside that feature."""
