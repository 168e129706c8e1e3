"""Takes merged values back out of the lists, dicts and cells that turn out to outlive the call.

Nothing tells beforehand that a list is kept by `functools.cache`, say. Its reference count does so
afterwards.
"""

import sys
from collections.abc import Set
from typing import Any

from autodiff.interception.adoption.debuggers import holds_without_garbage
from autodiff.interception.hook.branches.journal import Journal, read_entry, write_entry
from autodiff.tracing.traced import holds_traced


class Leftovers:
    """Those of one recording."""

    def __init__(self) -> None:
        self._containers: dict[int, Any] = {}
        #: By the id of a container and a key, the plain value from before the first merge.
        self._originals: dict[int, dict[Any, Any]] = {}

    def note(self, journal: Journal, made: Set[int]) -> None:
        """The writes of `journal` have been merged. The arms themselves `made` some containers."""
        for identity in journal.containers.keys() - made - journal.arrays:
            self._containers[identity] = journal.containers[identity]
            self._originals.setdefault(identity, {})
        for (identity, key), original in journal.originals.items():
            if identity in self._containers and not holds_traced([original]):
                self._originals[identity].setdefault(key, original)

    def _let_go(self) -> bool:
        """Of the containers that nothing else refers to. Were those all?"""
        containers, control = self._containers, {0: object()}
        alone, count = sys.getrefcount(control[0]), -1
        while count != len(containers):  # since one may hold another
            count = len(containers)
            for identity in list(containers):
                if sys.getrefcount(containers[identity]) == alone:
                    del containers[identity], self._originals[identity]
        return not containers

    def take_back(self) -> bool:
        """Undo the merges in the containers that are still in use. Were there any?"""
        if holds_without_garbage(self._let_go):
            return False
        while self._containers:
            identity, container = self._containers.popitem()
            for key, original in reversed(self._originals.pop(identity).items()):
                if holds_traced([read_entry(container, key)]):
                    write_entry(container, key, original)
        return True
