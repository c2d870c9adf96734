"""Runs torch's own OpInfo samples on the device that the argument names, and prints each op's outcomes as JSON."""

import hashlib
import json
import sys
import warnings

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves


def digest(value, op):
    if not isinstance(value, torch.Tensor):
        return repr(value)
    if "empty" in op.name:  # whatever was in that memory
        return f"{value.device} {value.dtype} {tuple(value.shape)}"
    values = repr(value.detach().cpu().to_dense().tolist())
    return f"{value.device} {value.dtype} {tuple(value.shape)} {hashlib.sha1(values.encode()).hexdigest()[:10]}"


def outcome(op, sample):
    torch.manual_seed(0)
    try:
        result = op(sample.input, *sample.args, **sample.kwargs)
    except Exception as error:
        return f"raises {type(error).__name__}"
    return ", ".join(digest(leaf, op) for leaf in tree_leaves(result))


def outcomes(op, device):
    dtypes = op.supported_dtypes("cpu")
    torch.manual_seed(0)
    try:
        samples = list(op.sample_inputs(device, torch.float32 if torch.float32 in dtypes else min(dtypes, key=str)))
    except Exception as error:
        return [f"raises {type(error).__name__} in making the samples"]
    return [outcome(op, sample) for sample in samples]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps({op.full_name: outcomes(op, sys.argv[1]) for op in op_db if op.supported_dtypes("cpu")}))
