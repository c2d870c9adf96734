"""torch.distributed. The scale is torch's and its launchers': these patches select, translate and fill gloo's gaps."""

from dataclasses import replace

import torch

from . import ddp, groups, names, options, routing, scaling, shard_rng, sharding, sync_batch_norm, work

PATCHES = [
    patch
    for part in (names, groups, options, routing, work, ddp, sync_batch_norm, scaling, sharding, shard_rng)
    for patch in part.PATCHES
]
if not torch.distributed.is_available():  # such a build has lost nothing
    PATCHES = [replace(patch, only_on=lambda vendor: False) for patch in PATCHES]
