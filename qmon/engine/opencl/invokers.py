"""pyopencl generates a function for each kind of kernel, and reads it from a database for every new `Kernel`.

That takes 0.3 ms each time, and a ring has a `Kernel` for each stage of each buffer.
"""

from typing import Any


class _InMemory(dict[Any, Any]):
    def store_if_not_present(self, key: Any, value: Any) -> None:
        self.setdefault(key, value)


def keep_invokers_in_memory() -> None:
    from pyopencl import invoker  # which makes the cache folder, so that must have been checked

    invoker.invoker_cache = _InMemory()
