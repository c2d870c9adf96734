"""The patching machinery. It knows nothing of torch."""
