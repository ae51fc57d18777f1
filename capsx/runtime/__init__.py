"""Devices, modes, seeding, progress bars and safe file writing."""
