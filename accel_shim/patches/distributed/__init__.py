"""torch.distributed. The scale is torch's and its launchers': these patches select, translate and fill gloo's gaps."""

from . import ddp, groups, names

PATCHES = [*names.PATCHES, *groups.PATCHES, *ddp.PATCHES]
