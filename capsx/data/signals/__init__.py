"""Signals: tables with a row for each, `.ts` files, and recordings that are cut into windows."""
