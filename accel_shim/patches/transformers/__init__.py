"""Hugging Face transformers. Each patch waits for its module, so nothing here needs the library to be installed."""

from . import attention, loading, pipelines, trainer

PATCHES = [*loading.PATCHES, *attention.PATCHES, *pipelines.PATCHES, *trainer.PATCHES]
