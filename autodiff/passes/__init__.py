"""From tape to tape: derivatives, and the simplifications that keep every bit."""
