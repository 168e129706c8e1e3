"""Where a kernel gets its frame: from the caller's workspace, from a spare one, or from the heap.

Python owns the memory of every workspace. A kernel only claims one, and never resizes or frees it.
"""

from typing import NamedTuple

from autodiff.kernels.structs import (
    BUSY,
    DONE,
    FRAME_TOO_SMALL,
    NO_MEMORY,
    WorkspaceStruct,
    table_at,
    workspace_at,
)
from autodiff.native.compile import helper
from autodiff.native.memory import (
    aligned,
    allocate,
    atomic_load,
    atomic_replace,
    atomic_store,
    integers_at,
    release,
    scratch,
)

#: A spare workspace has one more word after its struct: where its last borrower's stack was.
_LAST_BORROWER = 8 * len(WorkspaceStruct._fields)
_on_the_stack = scratch(8)


class Loan(NamedTuple):
    """A frame that one call has to itself until `give_back`, if the status is DONE."""

    status: int
    frame: int
    workspace: int  # that was claimed for it, or 0
    memory: int  # that was allocated for it, or 0


@helper
def _claim_first_free(spares: int, borrower: int) -> int:
    """Among those that `borrower` had last, or among all if that is 0."""
    k = 0
    while integers_at(spares)[k]:
        workspace = integers_at(spares)[k]
        is_wanted = not borrower or atomic_load(workspace + _LAST_BORROWER) == borrower
        if is_wanted and not atomic_load(workspace) and atomic_replace(workspace, 0, 1):
            return workspace
        k += 1
    return 0


@helper
def _claim_spare(spares: int, frame_bytes: int) -> int:
    """Any free one is right. The best is the one that this core's cache still holds.

    Next comes the first, so that no more of them get memory than are ever in use at once.
    """
    borrower = _on_the_stack()
    workspace = _claim_first_free(spares, borrower) or _claim_first_free(spares, 0)
    if workspace:
        # Python grows the first free one. A borrower must not keep coming back to a small one.
        fits = workspace_at(workspace).frame_bytes >= frame_bytes
        atomic_store(workspace + _LAST_BORROWER, borrower if fits else 0)
    return workspace


@helper
def borrow(table_address: int, own: int) -> Loan:
    """A frame for any program of a table. `own` is the caller's workspace, or 0 if it has none."""
    table = table_at(table_address)
    if own and not atomic_replace(own, 0, 1):
        return Loan(BUSY, 0, 0, 0)
    claimed = own or (_claim_spare(table.spares, table.frame_bytes) if table.spares else 0)
    if claimed:
        workspace = workspace_at(claimed)
        status = DONE if workspace.frame_bytes >= table.frame_bytes else FRAME_TOO_SMALL
        return Loan(status, workspace.frame, claimed, 0)
    memory = allocate(table.frame_bytes)
    return Loan(DONE if memory else NO_MEMORY, aligned(memory), 0, memory)


@helper
def give_back(loan: Loan) -> None:
    """End a loan, whatever its status."""
    if loan.workspace:
        atomic_store(loan.workspace, 0)
    else:
        release(loan.memory)
