"""`import accel_shim.auto` is the one line for a `sitecustomize.py`: it patches torch whenever that is imported."""

from .startup import arm

arm()
