"""What torch's dispatcher knows, so that lists of ops follow the installed version."""

from typing import Any

import torch


def aten_ops(dispatch_key: str) -> set[str]:
    """The ops, as "name" or "name.overload", with a kernel for that key. Empty if torch no longer tells."""
    registrations = getattr(torch._C, "_dispatch_get_registrations_for_dispatch_key", None)
    found = registrations(dispatch_key) if registrations else ()
    return {op.removeprefix("aten::") for op in found if op.startswith("aten::")}


def keys_after(keys: Any, key: Any) -> Any:
    """What a kernel for `key` redispatches to. Under a compiler it is handed the keys above its own as well."""
    return keys & torch._C._dispatch_keyset_full_after(key).add(torch._C.DispatchKey.PythonDispatcher)
