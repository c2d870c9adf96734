"""The patches at work in a process that has imported torch, from apply() until revert()."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

import torch

from . import extensions, patches, targets
from .engine import callers, environ, notices, switch
from .engine.patch import Patch
from .engine.registry import Registry
from .errors import SettingError
from .settings import Settings, rank, refuse_unknown_patches
from .targets import audiences, rivals

if TYPE_CHECKING:
    from .reporting import Recorder

_OLDEST_TORCH = (2, 7)
_ANNOUNCED = "ACCEL_SHIM_ANNOUNCED"  # the target that a parent process has named already


class Session:
    """Making one applies the patches. If that raises, none is left applied."""

    def __init__(self, settings: Settings, all_or_nothing: bool) -> None:
        _refuse_old_torch()
        self.settings = settings
        self.registry = Registry({}, self._excuse)
        self._recorder: Recorder | None = None
        try:
            notices.configure(settings.strict)
            groups = patches.catalogue()
            refuse_unknown_patches(settings.skip, [*groups, *(p.name for group in groups.values() for p in group)])
            self.registry = Registry(groups, self._excuse)
            self.rival = rivals.active()
            if self.rival:
                notices.warn(rivals.complaint(self.rival))
            targets.begin(settings, self._on_change)
            self._assign_roles()
            self._start_report()  # first, because a patch is built to count only while there is a tally
            self.registry.open(all_or_nothing)
        except BaseException:
            self.close()
            raise
        extensions.on_patch, extensions.on_vendor = self._on_patch, self._on_vendor
        switch.on = True
        self._announce()

    def close(self) -> None:
        switch.on = False
        extensions.on_patch = extensions.on_vendor = None
        self.registry.close()
        if self._recorder:
            self._recorder.stop()
        targets.end()
        notices.configure(False)

    def _start_report(self) -> None:
        if self.settings.report:
            from . import reporting

            self._recorder = reporting.recorder(self.settings.report, _ANNOUNCED not in os.environ and not rank())
            self._recorder.start(targets.presumed)

    def _on_patch(self, patch: Patch) -> None:
        self.registry.add(patches.EXTENSIONS, patch)

    def _on_vendor(self, device_type: str) -> None:
        if targets.is_settled():
            raise SettingError(
                f"add_vendor({device_type!r}) comes too late: the target is {targets.current().type} already. "
                "Call it before the first use of a device, or from an entry point."
            )

    def _on_change(self) -> None:
        """The first use of a device has settled the target, or a patch's condition has changed."""
        self._assign_roles()
        self.registry.refresh()
        self._announce()

    def _assign_roles(self) -> None:
        callers.configure(audiences.framework(targets.presumed()), [*audiences.LIBRARIES, *self.settings.truthful])

    def _excuse(self, group: str, patch: Patch) -> str | None:
        vendor = targets.presumed().vendor
        if group in self.settings.skip or patch.name in self.settings.skip:
            return "left out by ACCEL_SHIM_SKIP or skip="
        if self.rival and not patch.even_on_cuda:
            return f"{self.rival} has patched torch already"
        if vendor.type == "cuda" and not patch.even_on_cuda:
            return "torch is left untouched on real CUDA or ROCm"
        if not patch.needed_on(vendor):
            return f"not needed on {vendor.type}"
        return None

    def _announce(self) -> None:
        """One line a job: children inherit the marker, and of ranks started side by side only the first speaks."""
        target = targets.presumed()
        if os.environ.get(_ANNOUNCED) == target.type or self.rival:
            return
        is_first = _ANNOUNCED not in os.environ
        environ.export(_ANNOUNCED, target.type)
        if not rank() or not is_first:
            what = "CUDA is real here, so torch is left untouched" if target.type == "cuda" else "CUDA code runs on"
            where = "" if target.type == "cuda" else f" {target.type}"
            print(f"accel_shim: {what}{where} ({target.reason})", file=sys.stderr)


def _refuse_old_torch() -> None:
    found = tuple(int(part) for part in torch.__version__.split(".")[:2])
    if found < _OLDEST_TORCH:
        raise SettingError(
            f"accel_shim needs torch {'.'.join(map(str, _OLDEST_TORCH))} or later, and this is {torch.__version__}. "
            "Upgrade torch together with your vendor's plugin, or set ACCEL_SHIM=0."
        )
