"""One path through a function, and the plan by which kernels find the right one among many."""

import functools
import hashlib
import itertools
import math
import operator
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from autodiff.configs.spares import Spares
from autodiff.kernels.program import Program, ProgramTable
from autodiff.kernels.stepping import RELEASE_COST
from autodiff.pipeline.derive import Kind, result_sizes, simplify
from autodiff.pipeline.record import Recorded
from autodiff.sparsity.patterns import Pattern
from autodiff.tape.format import fields
from autodiff.tape.tape import Site

_DIGEST_BYTES = 8


def pattern_in(program: Program) -> Pattern | None:
    """That of the sparse matrix that it gives, if it gives one."""
    pattern = program.picks and program.picks.pattern
    return pattern if isinstance(pattern, Pattern) else None


def finished(pattern: Pattern | None, results: list[Any]) -> list[Any]:
    """The flat results of a replay, with a sparse matrix in place of its entries."""
    return [*results[:-1], pattern.matrix(results[-1])] if pattern else results


class Path:
    """Its `programs` are filled in as they are needed, under its store's lock."""

    def __init__(self, recorded: Recorded, arguments: Hashable) -> None:
        self.tape, self.shape, self.arguments = simplify(recorded.tape), recorded.shape, arguments
        self.trusts_args = recorded.recording.trusts_args
        self.primitive_raised = recorded.primitive_raised
        self.unmerged = recorded.unmerged
        self.programs: dict[Kind, Program] = {}
        #: Eight bytes for each decision. They only order the search; the guards decide what holds.
        #: Paths that part within a rolled loop or after it are tried one by one.
        self.decisions = b"".join(
            one if len(one) == _DIGEST_BYTES else hashlib.sha256(one).digest()[:_DIGEST_BYTES]
            for one in self.tape.decisions()[: self.tape.count_ordered_guards()]
        )

    def agreement(self, other: "Path") -> int:
        """How many decisions the two take alike before they part."""
        count = min(len(self.decisions), len(other.decisions)) // _DIGEST_BYTES
        mine, theirs = (np.frombuffer(path.decisions, np.int64, count) for path in (self, other))
        return int(np.argmax(np.append(mine != theirs, True)))

    def branch_sites(self) -> list[Site]:
        """The line of each decision."""
        sites = fields(self.tape.code)["site"][self.tape.guards()]
        return [self.tape.sites[site] for site in sites.tolist()]


class Plan(ProgramTable):
    """The programs of one kind, for paths whose results have one shape and pattern. Immutable."""

    def __init__(self, paths: Sequence[Path], kind: Kind, latest: Path, spares: Spares) -> None:
        self._spares = spares  # kept alive, since the struct points to them
        self.paths = sorted(paths, key=lambda path: path.decisions)
        super().__init__(
            [path.programs[kind] for path in self.paths],
            shared=[0, *(a.agreement(b) for a, b in itertools.pairwise(self.paths))],
            latest=self.paths.index(latest) if latest in self.paths else 0,
            spares_for=spares.address_for,
        )
        self.shape, self.pattern = self.paths[0].shape, pattern_in(self.programs[0])
        self.releases_gil = max(program.hot_cost for program in self.programs) > RELEASE_COST
        inputs = self.programs[0].struct.input_count
        entries = self.pattern.size if self.pattern else 0
        self.result_sizes = result_sizes(kind, math.prod(self.shape), inputs, entries)
        self.needs = functools.reduce(operator.or_, (program.needs for program in self.programs))
