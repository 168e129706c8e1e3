"""Runs every benchmark, each in a process of its own. Exits 1 if any misses a target."""

import subprocess
import sys

NAMES = (
    "gradients", "large", "loops", "solvers", "equations", "sparse", "fourier", "transforms",
    "modes", "startup", "scaling", "threads", "latency", "shards", "sampling", "soak",
)  # fmt: skip

missed = []
for name in NAMES:
    print(f"\n## {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
        missed.append(name)
sys.exit(f"Missed a target: {', '.join(missed)}" if missed else 0)
