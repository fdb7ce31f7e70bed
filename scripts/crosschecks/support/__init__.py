"""Helpers that the crosschecks share."""
