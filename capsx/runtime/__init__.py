"""Devices, modes, seeding, watching a pass, progress bars and safe file writing."""
