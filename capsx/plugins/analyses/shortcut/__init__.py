"""The shortcut test: how many predictions a stamp or a region changes, beside a control."""
