from .common import AttentionOpBase


class FwOp(AttentionOpBase):
    NAME = "flashF (accel_shim)"


class BwOp(AttentionOpBase):
    NAME = "flashB (accel_shim)"
