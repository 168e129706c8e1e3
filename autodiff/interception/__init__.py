"""Runs the user's own Python so that every call, operator and store comes to us first."""
