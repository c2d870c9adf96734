"""transformers 5.0.0rc1 scales max_memory["cpu"], which accelerate leaves out on unified memory.

    python transformers_cpu_key.py

accelerate omits "cpu" on Apple MPS and on integrated CUDA devices, so as not to count the same RAM
twice. With no such hardware at hand, this makes accelerate see MPS and computes the map only.
Unpatched, _get_device_map raises: KeyError 'cpu'.
"""

from unittest import mock

import accelerate.utils.modeling
import psutil
import torch
from transformers import GPT2Config, GPT2LMHeadModel
from transformers.modeling_utils import _get_device_map

with torch.device("meta"):
    model = GPT2LMHeadModel(GPT2Config(n_layer=2))
model.tie_weights()
with mock.patch.object(accelerate.utils.modeling, "is_mps_available", return_value=True):  # accelerate 1.12.0
    device_map = _get_device_map(model, "auto", None, None)
    budget = accelerate.utils.get_max_memory()
assert set(device_map.values()) == {"mps"}, device_map
assert "cpu" in budget and sum(budget.values()) <= 1.02 * psutil.virtual_memory().available, budget
print(f"ok {dict(device_map)} {budget}")
