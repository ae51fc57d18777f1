"""The frequencies that mark each class of signals."""
