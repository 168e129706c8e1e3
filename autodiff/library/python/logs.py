"""Logging. A record may be formatted after the recording has ended, so it gets plain numbers."""

import logging
from typing import Any

from autodiff.tracing.lifting import map_leaves, shown
from autodiff.tracing.registry import Function, implements, implements_method


def _with_numbers(log: Function) -> Function:
    def call(*args: Any, stacklevel: int = 1, **options: Any) -> None:
        log(*map_leaves(shown, args), stacklevel=stacklevel + 1, **options)

    return call


for _name in ("debug", "info", "warning", "error", "exception", "critical", "log"):
    implements(getattr(logging, _name))(_with_numbers(getattr(logging, _name)))
    implements_method(logging.Logger, _name)(_with_numbers(getattr(logging.Logger, _name)))
