"""Helpers, slow references and sample networks that several test files share."""
