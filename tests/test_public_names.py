"""Pins the public names and signatures. ``public_names.txt`` may only gain lines and options.

Run this file as a script to print today's lines.
"""

import inspect
import pathlib

import autodiff as ad
from autodiff.parallel.pool import RunHandler


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
    return str(inspect.Signature([parameter for parameter in bare if parameter.name != "self"]))


def lines(name, value):
    if inspect.ismodule(value):
        for inner in value.__all__:
            yield from lines(f"{name}.{inner}", getattr(value, inner))
    elif inspect.isclass(value) and issubclass(value, BaseException):
        yield f"{name}({value.__base__.__name__})"
    elif inspect.isclass(value):
        yield name + signature(value)
        for member in dir(value):
            found = inspect.getattr_static(value, member)
            if not member.startswith("_"):
                yield f"{name}.{member}" + (signature(found) if inspect.isfunction(found) else "")
    else:
        yield name + signature(value)


def surface():
    """The handler is public too, though only a pool makes one."""
    members = [line for line in lines("handler", RunHandler) if line.startswith("handler.")]
    return sorted([*lines("ad", ad), *members])


def test_the_public_surface_is_as_pinned():
    pinned = pathlib.Path(__file__).with_name("public_names.txt").read_text().splitlines()
    assert surface() == pinned


if __name__ == "__main__":
    print(*surface(), sep="\n")
