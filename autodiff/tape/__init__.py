"""Tapes: their format, how they are written, and the passes from tape to tape."""
