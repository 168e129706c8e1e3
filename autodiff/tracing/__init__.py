"""From Python and NumPy to a tape."""
