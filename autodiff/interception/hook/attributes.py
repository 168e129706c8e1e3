"""The hooks for attributes, which may run the user's properties and descriptors.

Each returns the owner, or else does the work itself and returns a stand-in for the instruction.
"""

import functools
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType, ModuleType, NoneType, SimpleNamespace
from typing import Any

import numpy as np

from autodiff.interception.adoption.arrays import adopt, recording_for
from autodiff.interception.hook.calls import hooked, hooked_method
from autodiff.interception.hook.copies import user_method
from autodiff.tracing.registry import method_entry
from autodiff.tracing.traced import Traced, holds_traced, plain_example
from autodiff.tracing.user_code import class_attribute, is_traceable_class, is_user_class

#: The usual owners, for which the hook is one look-up.
_ORDINARY = frozenset({ModuleType, np.ndarray, np.float64, float, int, str, list, tuple, dict})
#: What a class usually has under a name. Reading or writing it runs none of the user's code.
_INERT = _ORDINARY | {NoneType, FunctionType, MemberDescriptorType, bool}


def before_reading(owner: Any, name: str) -> Any:
    kind = type(owner)
    if kind in _ORDINARY:
        return owner
    if isinstance(owner, Traced):
        if name == "__array__":  # NumPy must not find this, since it would take the numbers alone
            return SimpleNamespace(__array__=functools.partial(hooked(np.asarray), owner))
        return plain_example(owner) if name == "__class__" else owner
    if kind is super:
        instance = owner.__self__
        if isinstance(instance, type):
            return owner
        found = class_attribute(owner.__self_class__, name, after=owner.__thisclass__)
    elif is_user_class(kind) or is_traceable_class(kind):
        instance, found = owner, class_attribute(kind, name)
    else:
        return owner
    if found is None and (fallback := hooked_method(owner, "__getattr__")):
        try:
            value = class_attribute(kind, "__getattribute__")(owner, name)
        except AttributeError:
            value = fallback(owner, name)
        return SimpleNamespace(**{name: value})
    if type(found) in _INERT:
        return owner
    if getter := _getter(found, instance, name):
        try:
            return SimpleNamespace(**{name: getter(instance)})
        except AttributeError:
            if not hasattr(kind, "__getattr__"):
                raise
            return SimpleNamespace(**{name: owner.__getattr__(name)})
    if type(found) is functools.singledispatchmethod:
        return SimpleNamespace(**{name: functools.partial(_dispatch_on_class, found, instance)})
    if type(found) is functools.cached_property and name not in vars(instance):
        vars(instance)[name] = hooked(found.func)(instance)
    return owner


def _getter(found: Any, instance: Any, name: str) -> Callable[[Any], Any] | None:
    """What reads the attribute `name`, if the class has a property or a user's descriptor there."""
    if type(found) is property:
        return found.fget and hooked(found.fget)
    get = user_method(found, "__get__")
    if get is None or isinstance(instance, type) or user_method(instance, "__getattribute__"):
        return None
    prevails = hasattr(type(found), "__set__") or hasattr(type(found), "__delete__")
    if not prevails and name in getattr(instance, "__dict__", ()):
        return None
    return lambda instance: get(found, instance, type(instance))


def _dispatch_on_class(method: Any, instance: Any, /, *args: Any, **kwargs: Any) -> Any:
    chosen = method.dispatcher.dispatch(type(plain_example(args[0])))
    return hooked(chosen.__get__(instance, type(instance)))(*args, **kwargs)


def before_writing(value: Any, owner: Any, name: str) -> Any:
    kind = type(owner)
    if not is_user_class(kind):
        # A library's class may store the value where a recording cannot follow it.
        if (entry := method_entry(owner, "__setattr__")) and holds_traced([value]):
            entry.implementation(name, value)
            return SimpleNamespace()
        if (
            kind is np.ndarray
            and name in ("real", "imag")
            and owner.dtype.kind == "c"
            and holds_traced([value])
        ):
            box = [owner]
            del owner
            adopt(recording_for(value), box, on_stack=1)
            return box[0]
        if not is_traceable_class(kind):
            return owner
    if kind.__setattr__ is not object.__setattr__:
        if not (method := hooked_method(owner, "__setattr__", value)):
            return owner
        method(owner, name, value)
    elif type(found := class_attribute(kind, name)) in _INERT:
        return owner
    elif type(found) is property and found.fset is not None:
        hooked(found.fset)(owner, value)
    elif method := user_method(found, "__set__"):
        method(found, owner, value)
    else:
        return owner
    return SimpleNamespace()
