"""A progress bar for each chain."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence

from autodiff.sampling.chain import Chain


def is_interactive() -> bool:
    """Whether this process writes to a terminal or runs a notebook."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if hasattr(shell, "kernel") or "marimo" in sys.modules:
        return True
    return sys.stderr is not None and sys.stderr.isatty()


@contextlib.contextmanager
def progress_bars(chains: Sequence[Chain], wanted: bool | None) -> Iterator[Callable[[], None]]:
    """Give a function that brings the bars up to date with `chains`, whose items may change."""
    if not (is_interactive() if wanted is None else wanted):
        yield lambda: None
        return
    from tqdm.auto import tqdm

    total = chains[0].settings.iterations
    bars = [
        tqdm(total=total, initial=chain["iteration"], desc=f"chain {index}", position=index)
        for index, chain in enumerate(chains)
    ]

    def show() -> None:
        for bar, chain in zip(bars, chains, strict=True):
            warming = chain["iteration"] < chain.settings.warmup
            note = "warming up" if warming else f"{chain['divergences']} divergences"
            bar.set_postfix_str(note, refresh=False)
            bar.update(chain["iteration"] - bar.n)

    try:
        yield show
    finally:
        show()
        for bar in bars:
            bar.close()
