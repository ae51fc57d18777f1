"""Records a module's forward pass, torch call by torch call."""
