"""Special functions that need more than a call of SciPy. Each is compiled when a tape has it."""
