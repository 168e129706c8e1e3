"""`groupby` of a traced Series."""

from collections.abc import Iterator
from typing import Any

from autodiff.interception.hook import hooked
from autodiff.library.pandas_objects.object_columns import by_pandas, for_pandas, gathered
from autodiff.library.pandas_objects.stand_in import Labelled, labels_of, plain_key, unsupported

#: The methods that pandas can run on objects.
_OF_OBJECTS = frozenset({"count", "first", "last", "max", "min", "prod", "shift", "size", "sum"})
#: These are taken of each group by the rules for a traced Series.
_OF_EACH_GROUP = frozenset({"mean", "std", "var"})
_WITH_A_CALLBACK = frozenset({"agg", "aggregate", "apply", "transform"})


class TracedGroups:
    """Stands for a SeriesGroupBy."""

    def __init__(self, series: Labelled, *args: Any, **kwargs: Any) -> None:
        if series.ndim != 1:
            unsupported("DataFrame.groupby", series)
        self._series, self._args = series, plain_key(args)
        self._kwargs = {key: plain_key(value) for key, value in kwargs.items()}
        self._of_slots = self._grouped(labels_of(series))

    def _grouped(self, series: Any) -> Any:
        return series.groupby(*self._args, **self._kwargs)

    def __len__(self) -> int:
        return len(self._of_slots)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return ((key, Labelled(slots, self._series)) for key, slots in self._of_slots)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._of_slots, name):
            raise AttributeError(f"the groups of a traced Series have no attribute {name!r}")
        if name not in _OF_OBJECTS | _OF_EACH_GROUP | _WITH_A_CALLBACK:
            unsupported(f"SeriesGroupBy.{name}", self._series)
        return lambda *args, **kwargs: self._call(name, args, kwargs)

    def _call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        title = f"SeriesGroupBy.{name}"
        if name in _OF_EACH_GROUP:
            if args:  # which a Series takes in another order
                unsupported(f"{title} with positional arguments", self._series)
            return self._call("agg", (lambda part: getattr(part, name)(**kwargs),), {})
        if name in _WITH_A_CALLBACK and args and callable(args[0]):
            groups = self._grouped(for_pandas(title, self._series))
            run = hooked(args[0])

            def callback(part: Any, *args: Any, **kwargs: Any) -> Any:
                # A group that is all NaN has no tracer, and arrives as Python's floats.
                is_traced = isinstance(part, Labelled)
                return run(part if is_traced else part.infer_objects(), *args, **kwargs)

            return gathered(hooked(getattr(groups, name))(callback, *args[1:], **kwargs))
        if name in _WITH_A_CALLBACK and not (args and str(args[0]) in _OF_OBJECTS):
            unsupported(f"{title} with these arguments", self._series)

        def method(series: Any, *args: Any, **kwargs: Any) -> Any:
            return getattr(self._grouped(series), name)(*args, **kwargs)

        return by_pandas(title, method, self._series, *args, **kwargs)
