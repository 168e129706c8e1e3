"""Linear steps in machine code, and when they may skip the test for zero times infinity."""

import math
from collections.abc import Container, Sequence

import numpy as np

from autodiff.native.ir_values import Value, Writer, add_product, fma
from autodiff.specialise.decoding import Form, Step
from autodiff.specialise.module import Part
from autodiff.tape.format import LARGE_ORDER, STRONG, fields
from autodiff.tape.operands import TANGENT
from autodiff.tape.operations import Op
from autodiff.tape.strided import Strided
from autodiff.tape.tape import Tape

_IN_ONE_ORDER = Op.MATMUL, Op.SOLVE, Op.SOLVE_LOWER


def multiply_add(total: Value, a: Value, b: Value, careful: bool) -> Value:
    """``total + a * b``. Unless it is `careful`, zero times infinity may give NaN."""
    if a.known is not None:
        a, b = b, a
    if careful and not (b.known and math.isfinite(b.known)):
        return add_product(total, a, b)
    empty = total.known == 0 and math.copysign(1, total.known) < 0
    if b.known == 1:
        return a if empty else total + a
    if b.known == -1:
        return -a if empty else total - a
    return a * b if empty else fma(a, b, total)


def scalar_from_memory(tape: Tape, part: Part, writer: Writer, access: Strided) -> Value:
    data = tape.blocks[access.block]
    is_fixed = isinstance(data, np.ndarray) and not access.pace
    if is_fixed and not math.isnan(number := np.asarray(data).item(access.offset)):
        return writer.constant(number)
    return writer.wrap(part.load(part.base(access.block, access.pace), access.offset))


def _is_strong(body: Tape) -> bool:
    own = body.nested or (fields(body.code)["flags"] & STRONG).any()
    return bool(own) or any(_is_strong(loop.body) for _, loop in body.loops())


def _hides_nan(step: Step) -> bool:
    """Whether it runs a kernel that takes another order of sums when it meets a NaN.

    Its bits then depend on a NaN that it drops. Below the sizes for BLAS, a solve has only one
    order, and so has a product that is summed in one chain, as any with dual numbers is.
    """
    if not step.flags & STRONG or step.form is Form.SMALL:
        return False
    if step.op not in _IN_ONE_ORDER or min(step.inputs[1].shape[-2:]) >= LARGE_ORDER:
        return True
    return step.out.block != TANGENT and step.is_dots


def may_drop_nan(tape: Tape, steps: Sequence[Step], passing: Container[int] = ()) -> list[int]:
    """The instructions in which a false NaN could change the bits of a result, and yet be lost.

    Any loop with strong zeros is one, but for those that are known to be `passing` a NaN on.
    """
    kernels = [step.index for step in steps if _hides_nan(step)]
    return kernels + [k for k, loop in tape.loops() if k not in passing and _is_strong(loop.body)]


def careful_until(tape: Tape, steps: Sequence[Step], careful: bool) -> int:
    """The instruction up to which zero times infinity has to be tested for.

    Machine code may leave the test out where the false NaN is sure to reach a result, since the
    replay then runs again in the interpreter. But a later matrix kernel can drop that NaN, and so
    can anything that uses a derivative as an ordinary value.
    """
    if careful or tape.nested:
        return len(tape.code)
    return max(may_drop_nan(tape, steps), default=0)
