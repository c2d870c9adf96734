"""What torch's dispatcher knows, so that lists of ops follow the installed version."""

import torch


def aten_ops(dispatch_key: str) -> set[str]:
    """The ops, as "name" or "name.overload", with a kernel for that key. Empty if torch no longer tells."""
    registrations = getattr(torch._C, "_dispatch_get_registrations_for_dispatch_key", None)
    found = registrations(dispatch_key) if registrations else ()
    return {op.removeprefix("aten::") for op in found if op.startswith("aten::")}
