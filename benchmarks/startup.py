"""Seconds from starting a process to its first gradient, beside JAX."""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks.timing import print_table, verdict
from benchmarks.workloads import WORKLOADS

_WORKLOAD = "from benchmarks.workloads import WORKLOADS; w = WORKLOADS[{name!r}]()\n"
_OURS = _WORKLOAD + "import autodiff as ad; ad.GradientConfig(w.f, w.x).value_and_gradient(w.x)"
_JAX = (
    _WORKLOAD
    + "from benchmarks import peers; peers.value_and_gradient({name!r}, forward=False)(w.x)"
)


def _seconds(program, **variables):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", program], env={**os.environ, **variables}, check=True)
    return time.perf_counter() - start


def main():
    times, programs = {}, {"autodiff": _OURS, "JAX": _JAX}
    for name in WORKLOADS:
        rounds = [[_seconds(one.format(name=name)) for one in programs.values()] for _ in range(3)]
        times[name] = dict(zip(programs, map(min, zip(*rounds, strict=True)), strict=True))
    cold = {}
    for name in ("std_normal", "gaussian_process"):
        with tempfile.TemporaryDirectory() as empty:
            cold[name] = times[name]["nothing cached"] = _seconds(
                _OURS.format(name=name), AUTODIFF_CACHE_DIR=empty
            )
    print_table("seconds", times, 1)
    ratios = {name: row["autodiff"] / row["JAX"] for name, row in times.items()}
    return all(
        [verdict("sooner than JAX", ratios, 1), verdict("seconds with nothing cached", cold, 30)]
    )


if __name__ == "__main__":
    sys.exit(not main())
