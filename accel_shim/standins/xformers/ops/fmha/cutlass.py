from .common import AttentionOpBase


class FwOp(AttentionOpBase):
    NAME = "cutlassF (accel_shim)"


class BwOp(AttentionOpBase):
    NAME = "cutlassB (accel_shim)"
