"""Scans in NIfTI and DICOM files, each turned to one orientation and scaled by itself."""
