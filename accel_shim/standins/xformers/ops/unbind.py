from torch import Tensor


def unbind(x: Tensor, dim: int) -> tuple[Tensor, ...]:
    """The real one differs from torch's only in that its backward pass may save a copy."""
    return x.unbind(dim)
