"""The steps from a function to its derivative: record it, and derive a program from the tape."""
