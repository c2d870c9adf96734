"""The parts of torch.cuda that speak of NVIDIA's own libraries, allocator and sensors."""

from . import allocator, backends, hardware, nccl, private

PATCHES = [*allocator.PATCHES, *backends.PATCHES, *hardware.PATCHES, *nccl.PATCHES, *private.PATCHES]
