"""torch's dispatcher: what it knows, so that lists of ops follow the installed version, and kernels of our own."""

from typing import Any

import torch

LISTS_OPS = ("torch:_C._dispatch_get_registrations_for_dispatch_key",)
TAKES_KERNELS = ("torch:_C.DispatchKey", "torch:_C._dispatch_keyset_full_after", "torch.library:Library._destroy")


def aten_ops(dispatch_key: str) -> set[str]:
    """The ops, as "name" or "name.overload", with a kernel for that key. Empty if torch no longer tells."""
    registrations = getattr(torch._C, "_dispatch_get_registrations_for_dispatch_key", None)
    found = registrations(dispatch_key) if registrations else ()
    return {op.removeprefix("aten::") for op in found if op.startswith("aten::")}


def key(name: str) -> Any:
    return getattr(torch._C.DispatchKey, name)


def keys_after(keys: Any, name: str) -> Any:
    """What a kernel for that key redispatches to. Under a compiler it is handed the keys above its own as well."""
    return keys & torch._C._dispatch_keyset_full_after(key(name)).add(key("PythonDispatcher"))


def unregister(library: torch.library.Library) -> None:
    library._destroy()
