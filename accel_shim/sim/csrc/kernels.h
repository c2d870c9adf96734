// The few kernels that cannot be generic, and the registration of all of them.
#pragma once

#include <ATen/ATen.h>
#include <ATen/native/transformers/attention.h>

#include "fallback.h"

namespace sim {

using OptType = std::optional<at::ScalarType>;
using OptLayout = std::optional<at::Layout>;
const c10::DispatchKeySet kKeys(DispatchKey::PrivateUse1);

Tensor empty(at::IntArrayRef size, OptType type, OptLayout, std::optional<Device> d, std::optional<bool> pin,
             std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(!pin.value_or(false), "Only dense CPU tensors can be pinned");
  check_dtype(c10::dtype_or_default(type));
  c10::DeviceGuard guard(d.value_or(Device(kDevice)));
  return at::detail::empty_generic(size, &memory, kKeys, c10::dtype_or_default(type), format);
}

Tensor empty_strided(at::IntArrayRef size, at::IntArrayRef stride, OptType type, OptLayout, std::optional<Device> d,
                     std::optional<bool> pin) {
  TORCH_CHECK(!pin.value_or(false), "Only dense CPU tensors can be pinned");
  check_dtype(c10::dtype_or_default(type));
  c10::DeviceGuard guard(d.value_or(Device(kDevice)));
  return at::detail::empty_strided_generic(size, stride, &memory, kKeys, c10::dtype_or_default(type));
}

// copy_ itself: going through _copy_from recurses for ever on conjugate views.
Tensor& copy(Tensor& to, const Tensor& from, bool) {
  Twins twins;
  BelowAutograd below_autograd;
  twins.host(to).copy_(twins.host(from));
  return to;
}

// The CPU kernel has no generator argument and would use the CPU's stream.
std::tuple<Tensor, Tensor> dropout(const Tensor& x, double p, std::optional<bool> train) {
  if (!train.value_or(true)) return {x.clone(), at::ones_like(x, at::kBool)};
  auto keep = at::empty_like(x, at::kBool).bernoulli_(1 - p);
  return {x.mul(keep).mul_(p < 1 ? 1 / (1 - p) : 0.), keep};
}

// Stock torch says no across cpu/PrivateUse1. Module.to() then makes new Parameter
// objects (untying weights, orphaning optimizers) and `p.data = ...` raises.
bool can_swap_data(const Tensor& a, const Tensor& b) {
  auto plain = [](const Tensor& t) { return t.key_set().has(DispatchKey::Dense) && (t.is_cpu() || on_device(t)); };
  return (plain(a) && plain(b)) || a.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(b.key_set());
}

int64_t choose_attention(const Tensor& q, const Tensor& k, const Tensor& v, const std::optional<Tensor>& mask, double p,
                         bool causal, std::optional<double> scale, bool gqa) {
  if (mask && mask->defined() && mask->requires_grad()) return int64_t(at::SDPBackend::math);
  return at::_fused_sdp_choice(q, k, v, mask, p, causal, scale, gqa);
}

void register_kernels() {
  library("_", DispatchKey::PrivateUse1).fallback(boxed<run_on_host>());
  auto& aten = library("aten", DispatchKey::PrivateUse1);
  aten.impl("empty.memory_format", TORCH_FN(empty));
  aten.impl("empty_strided", TORCH_FN(empty_strided));
  aten.impl("copy_", TORCH_FN(copy));
  aten.impl("native_dropout", TORCH_FN(dropout));
  aten.impl("_has_compatible_shallow_copy_type", TORCH_FN(can_swap_data));
  library("aten", DispatchKey::AutogradPrivateUse1).impl("_has_compatible_shallow_copy_type", TORCH_FN(can_swap_data));
  aten.impl("record_stream", [](Tensor&, Stream) {});
  // Not "convolution" itself: jit.trace records only the _convolution that it calls.
  for (auto name : {"_convolution", "convolution_backward"}) aten.impl(name, boxed<run_on_host>());
  // A composite kernel outranks a fallback. Where the CPU has a better one, ask for it by name.
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const auto& name : dispatcher.getAllOpNames()) {
    auto op = dispatcher.findSchema(name);
    auto has = [&](DispatchKey k) { return op->hasKernelForDispatchKey(k); };
    if (op && name.name.starts_with("aten::") && has(DispatchKey::CPU) && !has(DispatchKey::PrivateUse1) &&
        (has(DispatchKey::CompositeExplicitAutograd) || has(DispatchKey::CompositeImplicitAutograd)))
      aten.impl(c10::toString(name).c_str(), boxed<run_on_host>());
  }
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(&choose_attention);
}

}  // namespace sim
