"""NVIDIA's kernels, the packages built on them, and its programs. A stand-in serves a few, and no patch the rest."""

from __future__ import annotations

import re

from ...standins import served
from .findings import BLOCKED, DIFFERS, ROUTED, Advice

_ATTENTION = "torch.nn.functional.scaled_dot_product_attention"
_PLAIN_TORCH = "the same computation in plain torch, or your vendor's port of the package"
_MONITORING = "torch.cuda.mem_get_info() and get_device_name(), which are routed, or the vendor's own tool"

# By import name, with what to use instead.
_PACKAGES = {
    **dict.fromkeys(("flash_attn", "flash_attn_3", "flash_attn_interface", "flashinfer"), _ATTENTION),
    **dict.fromkeys(("sageattention", "xformers"), _ATTENTION),
    **dict.fromkeys(("causal_conv1d", "deep_gemm", "liger_kernel", "mamba_ssm", "numba.cuda"), _PLAIN_TORCH),
    **dict.fromkeys(("cuda", "cutlass", "nvdiffrast", "pycuda", "tilelang", "tinycudann", "triton"), _PLAIN_TORCH),
    **dict.fromkeys(("GPUtil", "gpustat", "nvidia_smi", "py3nvml", "pynvml"), _MONITORING),
    **dict.fromkeys(("tensorrt", "tensorrt_llm", "torch_tensorrt"), "the model in torch, or the vendor's runtime"),
    **dict.fromkeys(("cudf", "cuml", "cupy", "cupyx"), "torch tensors, or NumPy, pandas and scikit-learn"),
    **dict.fromkeys(("diff_gaussian_rasterization", "gsplat", "simple_knn", "pointnet2_ops", "spconv"), _PLAIN_TORCH),
    **dict.fromkeys(("amp_C", "deep_ep", "dropout_layer_norm", "fused_dense_lib", "rotary_emb"), _PLAIN_TORCH),
    "apex": "torch.amp, torch.nn.LayerNorm, torch.optim.AdamW and DistributedDataParallel",
    "nvidia": "torch's own counterpart, such as DataLoader for DALI",
    "transformer_engine": "torch.nn's layers under torch.autocast",
}
_PROGRAMS = {"nvidia-smi": _MONITORING, "nvcc": "a path in plain torch, chosen where CUDA is absent"}

KERNEL = Advice(
    BLOCKED,
    "CUDA kernel",
    "compiles only for NVIDIA's cards",
    "a path in plain torch, or a port with the vendor's toolkit. If the kernel is optional, leave it unbuilt",
)

_STARTS_COMMAND = r"(?:^|[|;&(`]|\b(?:if|then|do|sudo|srun|watch(?: -n ?[\d.]{1,9})?) )[ \t]{0,80}(?:[\w./-]{0,80}/)?"
_PROGRAM = re.compile(
    rf"{_STARTS_COMMAND}({'|'.join(_PROGRAMS)})(?:\.exe)?(?=[ \t]*(?:$|[-|;&)`>\\])| \S+\.cu| topo| dmon)"
)


def is_known(package: str) -> bool:
    return package in _PACKAGES


def needs_cuda_to_install(package: str) -> bool:
    return package in _PACKAGES and _PACKAGES[package] != _MONITORING


def package(module: str, target: str) -> Advice | None:
    """For an import."""
    parts = module.split(".")
    name = next((name for name in (parts[0], ".".join(parts[:2])) if name in _PACKAGES), None)
    if name is None:
        return None
    if served.is_served(module):
        return Advice(ROUTED, name, "is served by a stand-in", _PACKAGES[name], "emulated")
    if served.package_of(module):
        return Advice(BLOCKED, module, f"is not among what the stand-in for {name} serves", _PACKAGES[name])
    if _PACKAGES[name] == _MONITORING:
        return Advice(DIFFERS, name, "asks NVML or nvidia-smi, whose stand-ins have only some figures", _MONITORING)
    if name == "triton" and target == "xpu":
        return Advice(DIFFERS, name, "runs through Intel's build of Triton, unless a kernel holds PTX")
    return Advice(BLOCKED, name, "needs an NVIDIA card", _PACKAGES[name])


def program(command: str) -> Advice | None:
    """For one line of shell, or a string that may be one."""
    found = any(name in command for name in _PROGRAMS) and _PROGRAM.search(command)
    if found and found[1] == "nvidia-smi" and not re.search(r"nvidia-smi (topo|[dp]mon|nvlink|-q\b|-x\b)", command):
        return Advice(ROUTED, found[1], "is served by a stand-in", _MONITORING, "emulated")
    return Advice(BLOCKED, found[1], "is NVIDIA's program, and is not there", _PROGRAMS[found[1]]) if found else None
