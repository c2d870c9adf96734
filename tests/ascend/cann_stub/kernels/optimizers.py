"""The ops on lists of tensors that optimizers and the gradient scaler use."""

import torch

from ..calls import kernel


def foreach(names, signature, compute):
    """An argument that is no list is the same for each tensor."""

    def for_each(*arguments):
        count = next(len(each) for each in arguments if isinstance(each, list))
        lists = (each if isinstance(each, list) else [each] * count for each in arguments)
        return [compute(*row) for row in zip(*lists, strict=True)]

    kernel(" ".join(f"Foreach{name}" for name in names.split()), signature, for_each)


for name in ("Add", "Sub", "Mul", "Div"):
    foreach(f"{name}ScalarV2 {name}ScalarList", "in in out", getattr(torch, name.lower()))
foreach("MulList", "in in out", torch.mul)
foreach("DivList", "in in out", torch.div)
foreach("AddListV2", "in in in out", lambda a, b, alpha: a + alpha * b)
foreach("SubListV2", "in in in out", lambda a, b, alpha: a - alpha * b)
foreach("AddcmulScalarV2", "in in in in out", lambda a, b, c, value: a + value * b * c)
foreach("AddcdivScalarV2", "in in in in out", lambda a, b, c, value: a + value * b / c)
foreach("LerpScalar LerpList", "in in in out", torch.lerp)
foreach("PowScalarAndTensor", "in in out", torch.pow)
foreach("Sqrt", "in out", torch.sqrt)
foreach("Neg", "in out", torch.neg)
foreach("Norm", "in in out", torch.linalg.vector_norm)
foreach("Copy", "in out", lambda x: x)
foreach("ZeroInplace", "inout", torch.zeros_like)


@kernel("ForeachNonFiniteCheckAndUnscale", "inout inout in")
def check_and_unscale(gradients, found, factor):
    torch._amp_foreach_non_finite_check_and_unscale_(gradients, found, factor)
    return gradients, found


@kernel("ApplyAdamWV2", "inout inout inout inout in in float float float float float bool bool")
def adamw(weight, mean, square, greatest, grad, steps_done, *numbers):
    options = dict(zip(["lr", "beta1", "beta2", "weight_decay", "eps", "amsgrad", "maximize"], numbers, strict=True))
    greatests = [] if greatest is None else [greatest]
    torch.ops.aten._fused_adamw_([weight], [grad], [mean], [square], greatests, [steps_done + 1], **options)
    return weight, mean, square, greatest


@kernel("FusedSgd", "inout inout inout in float float float float bool bool bool")
def sgd(weights, grads, buffers, scale, *numbers):
    names = ["weight_decay", "momentum", "lr", "dampening", "nesterov", "maximize", "is_first_step"]
    torch.ops.aten._fused_sgd_(weights, grads, buffers, grad_scale=scale, **dict(zip(names, numbers, strict=True)))
    return weights, grads, buffers


@kernel("AmpUpdateScale", "in in in double double int64 out out")
def update_scale(scale, steps, found, *options):
    return torch._amp_update_scale_(scale, steps, found, *options), steps
