"""Running a log density in other people's samplers. Each library is imported when it is used.

The ``sample_*`` functions name their common options as `autodiff.sample` does, pass any others on,
and return what the library returns.
"""

from autodiff.interop.mici import sample_mici, to_mici
from autodiff.interop.nutpie import sample_nutpie, to_nutpie
from autodiff.interop.walnutpie import sample_walnutpie

__all__ = ["sample_mici", "sample_nutpie", "sample_walnutpie", "to_mici", "to_nutpie"]
