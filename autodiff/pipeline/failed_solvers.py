"""Links an error to a solver that failed before it, in the same run of the function.

A failed `solve_ivp` raises nothing. It gives a short result, on which the next line stumbles.
"""

import contextvars

#: The messages of the solvers that have failed in the recording that is being made, if one is.
solver_failures = contextvars.ContextVar[list[str] | None]("autodiff.solver_failures", default=None)
_NOTE = "Before this, a solver failed and gave an incomplete result: "


def note_solver_failure(message: str) -> None:
    """A solver is about to return fewer results than it was asked for."""
    if (messages := solver_failures.get()) is not None:
        messages.append(message)


def blame_solver(error: Exception, messages: list[str]) -> None:
    """Give `error` a note, if a short result could have caused it."""
    if messages and isinstance(error, (ValueError, IndexError)) and not blamed_solver(error):
        error.add_note(_NOTE + messages[-1])


def blamed_solver(error: BaseException) -> str | None:
    """The message of the solver that `blame_solver` has named, if any."""
    notes = (str(note) for note in getattr(error, "__notes__", ()))
    return next((note.removeprefix(_NOTE) for note in notes if note.startswith(_NOTE)), None)
