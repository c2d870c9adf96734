"""nvidia-smi and NVML, answered with the figures of the cards that are really there."""
