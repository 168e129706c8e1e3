"""`eval`, `exec` and the `operator` module, which run code that the hook would not see."""

import __future__

import functools
import operator
import sys
from types import CodeType, FrameType
from typing import Any

from autodiff.interception.hook.copies import SNIPPET
from autodiff.tracing.registry import Function, implements


@functools.lru_cache(maxsize=256)
def _compiled(source: str | bytes, mode: str, flags: int) -> CodeType:
    if mode == "eval":
        source = source.lstrip(" \t") if isinstance(source, str) else source.lstrip(b" \t")
    return compile(source, "<string>", mode, flags, dont_inherit=True)


def _variables(frame: FrameType) -> Any:
    """What ``locals()`` gives there. From Python 3.13 that is a copy, for a function's frame."""
    is_copy = sys.version_info >= (3, 13) and frame.f_code.co_flags & 1
    return dict(frame.f_locals) if is_copy else frame.f_locals


def _running(run: Function) -> None:
    @implements(run, always=True)
    def hooked_run(source: Any, /, globals: Any = None, locals: Any = None, **options: Any) -> Any:
        caller = sys._getframe(1)
        if globals is None:
            globals, locals = caller.f_globals, _variables(caller) if locals is None else locals
        if isinstance(source, (str, bytes)):
            flags = caller.f_code.co_flags & __future__.annotations.compiler_flag
            source = _compiled(source, run.__name__, flags)
        code = SNIPPET.rewritten(source) if type(source) is CodeType else source
        return run(code, globals, locals, **options)


_running(eval)
_running(exec)


#: The functions of `operator` whose syntax has a hook, written in that syntax.
_OPERATORS: dict[Function, Any] = {
    operator.getitem: lambda a, b, /: a[b],
    operator.neg: lambda a, /: -a,
    operator.add: lambda a, b, /: a + b,
    operator.sub: lambda a, b, /: a - b,
    operator.mul: lambda a, b, /: a * b,
    operator.truediv: lambda a, b, /: a / b,
    operator.floordiv: lambda a, b, /: a // b,
    operator.mod: lambda a, b, /: a % b,
    operator.pow: lambda a, b, /: a**b,
    operator.matmul: lambda a, b, /: a @ b,
}


def _in_syntax(function: Any) -> Function:
    return lambda *operands: (SNIPPET.copy_of(function) or function)(*operands)


# A traced key may be hidden in a slice.
for _original, _function in _OPERATORS.items():
    implements(_original, always=_original is operator.getitem)(_in_syntax(_function))
