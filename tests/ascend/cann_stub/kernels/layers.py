"""Matrix products, layers and losses, with their gradients."""

import torch

from ..calls import kernel

aten = torch.ops.aten


def add_product(x, a, b, beta, alpha):
    return alpha * (a @ b) + (beta * x if beta else 0)


kernel("Mm Matmul BatchMatMul Mv Dot", "in in out", torch.matmul)
kernel("Addmm Baddbmm", "in in in in in out", add_product)
kernel("Convolution", "in in in in in in bool in int64 out", aten.convolution)
kernel("ConvolutionBackward", "in in in in in in in bool in int64 in - out out out", aten.convolution_backward)
kernel("Embedding", "in in out", aten.embedding)
kernel("EmbeddingDenseBackward", "in in int64 int64 bool out", aten.embedding_dense_backward)
kernel("LayerNorm", "in in in in double out out out", aten.native_layer_norm)
kernel("LayerNormBackward", "in in in in in in in in out out out", aten.native_layer_norm_backward)

kernel("Gelu", "in out", aten.gelu)
kernel("GeluBackward", "in in out", aten.gelu_backward)
kernel("GeluV2", "in int64 out", lambda x, tanh: aten.gelu(x, approximate="tanh" if tanh else "none"))
kernel("GeluBackwardV2", "in in str out", lambda grad, x, how: aten.gelu_backward(grad, x, approximate=how))
kernel("ThresholdBackward", "in in in out", aten.threshold_backward)
for name in ("Sigmoid", "Silu", "Tanh"):
    kernel(f"{name}Backward", "in in out", getattr(aten, f"{name.lower()}_backward"))
kernel("Softmax", "in int64 out", torch.softmax)
kernel("LogSoftmax", "in int64 out", torch.log_softmax)
kernel("SoftmaxBackward", "in in int64 out", lambda grad, y, dim: y * (grad - (grad * y).sum(dim, True)))
kernel("LogSoftmaxBackward", "in in int64 out", lambda grad, y, dim: grad - y.exp() * grad.sum(dim, True))

kernel("NLLLoss", "in in in int64 int64 out out", aten.nll_loss_forward)
kernel("NLLLossBackward", "in in in in int64 int64 in out", aten.nll_loss_backward)
kernel("MseLoss", "in in int64 out", aten.mse_loss)
kernel("MseLossBackward", "in in in int64 out", aten.mse_loss_backward)


@kernel("BatchNorm", "in in in inout inout bool double double out out out")
def batch_norm(x, weight, bias, mean, variance, *options):
    results = aten.native_batch_norm(x, weight, bias, mean, variance, *options)
    return mean, variance, *results


kernel("BatchNormBackward", "in in in in in in in bool double in out out out", aten.native_batch_norm_backward)
kernel("GroupNorm", "in in in int64 int64 int64 int64 double out out out", aten.native_group_norm)
kernel("GroupNormBackward", "in in in in in int64 int64 int64 int64 in out out out", aten.native_group_norm_backward)
kernel("AdaptiveAvgPool2d", "in in out", aten.adaptive_avg_pool2d)
kernel("AdaptiveAvgPool2dBackward", "in in out", aten._adaptive_avg_pool2d_backward)
kernel("UpsampleNearest2d", "in in out", aten.upsample_nearest2d)
kernel("UpsampleNearest2dV2", "in in float float out", lambda x, size, *scales: aten.upsample_nearest2d(x, size))
