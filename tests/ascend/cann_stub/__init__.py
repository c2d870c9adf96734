"""A stub of Ascend's CANN libraries, with two cards in host memory, on which the real torch_npu runs."""
