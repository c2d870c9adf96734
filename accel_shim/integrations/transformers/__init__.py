"""Hugging Face transformers."""

from . import attention, loading, packing, pipelines, trainer

VERSIONS = "4.46", "6"
PATCHES = [*loading.PATCHES, *attention.PATCHES, *packing.PATCHES, *pipelines.PATCHES, *trainer.PATCHES]
