"""Folders of image files: finding their images, their classes and their splits."""
