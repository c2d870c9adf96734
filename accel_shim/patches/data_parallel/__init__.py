"""nn.DataParallel and what it is made of. torch's own needs C++ that only CUDA builds have, for CUDA tensors only."""

from . import comm, functions, module, replicas

PATCHES = [*comm.PATCHES, *functions.PATCHES, *replicas.PATCHES, *module.PATCHES]
