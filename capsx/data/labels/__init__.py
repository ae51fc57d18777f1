"""What labels mean under each task, whichever kind of file they come from."""
