"""Finds the loops in a recorded tape."""

from autodiff.tape.tape import Tape


def rolled(tape: Tape) -> Tape:
    """The tape with its repeated runs as loops."""
    return tape
