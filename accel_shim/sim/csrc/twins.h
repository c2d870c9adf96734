// A device tensor's twin is a CPU tensor over the same bytes, which torch's CPU kernels can work on.
#pragma once

#include <ATen/core/ivalue.h>
#include <ATen/core/stack.h>

#include "memory.h"

namespace sim {

using c10::IValue;
using torch::jit::Stack;

// Nothing above the backend should see a CPU kernel's inner calls.
struct BelowAutograd {
  c10::impl::ExcludeDispatchKeyGuard guard{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                           c10::autocast_dispatch_keyset};
};

void copy_layout(const Tensor& to, const Tensor& from) {
  to.unsafeGetTensorImpl()->set_sizes_and_strides(from.sizes(), from.strides(), from.storage_offset());
}

Tensor relabel(const Tensor& t, c10::Storage s, DispatchKey key) {
  const auto lazy =
      t.key_set() & c10::DispatchKeySet({DispatchKey::Conjugate, DispatchKey::Negative, DispatchKey::ZeroTensor});
  auto out = at::detail::make_tensor<c10::TensorImpl>(std::move(s), c10::DispatchKeySet(key) | lazy, t.dtype());
  copy_layout(out, t);
  return out;
}

// The twins of one call. Tensors that share a device storage get twins that
// share a host storage, so kernels still see aliasing and overlap.
struct Twins {
  struct Pair {
    c10::Storage device, host;
  };
  c10::SmallVector<Pair, 6> storages;
  c10::SmallVector<std::pair<Tensor, Tensor>, 6> tensors;  // device, host

  c10::Storage host(const c10::Storage& s) {
    for (auto& p : storages)
      if (p.device.is_alias_of(s)) return p.host;
    c10::DataPtr same(
        const_cast<void*>(s.data()), new c10::Storage(s), [](void* p) { delete static_cast<c10::Storage*>(p); },
        Device(c10::kCPU));
    storages.push_back({s, c10::Storage(c10::Storage::use_byte_size_t(), s.nbytes(), std::move(same),
                                        c10::GetCPUAllocator(), s.resizable())});
    return storages.back().host;
  }
  Tensor host(const Tensor& t) {
    if (!on_device(t)) return t;
    for (auto& p : tensors)
      if (p.first.is_same(t)) return p.second;
    return tensors.emplace_back(t, relabel(t, host(t.storage()), DispatchKey::CPU)).second;
  }
  c10::Storage device(const c10::Storage& s, DeviceIndex i) {
    for (auto& p : storages)
      if (p.host.is_alias_of(s)) return p.device;
    storages.push_back(
        {c10::Storage(c10::Storage::use_byte_size_t(), s.nbytes(), device_memory(i, s.nbytes(), s), &memory, true), s});
    return storages.back().device;
  }
  Tensor device(const Tensor& t, DeviceIndex i) {
    if (!t.defined()) return t;
    for (auto& p : tensors)
      if (p.second.is_same(t)) return p.first;
    TORCH_CHECK_NOT_IMPLEMENTED(t.layout() == at::kStrided && !t.is_quantized() && !t.is_nested(),
                                "only dense tensors exist on ", hardware.label);
    check_dtype(t.scalar_type());
    return relabel(t, device(t.storage(), i), backend.key);
  }
  // Carry back what the kernel did to its arguments: resize_, set_, out=.
  void write_back(DeviceIndex i) {
    for (auto& [device, host] : storages)
      if (host.data() != device.data() || host.nbytes() != device.nbytes()) {
        device.set_data_ptr_noswap(device_memory(i, host.nbytes(), host));
        device.set_nbytes(host.nbytes());
      }
    for (auto& [real, twin] : tensors) {
      auto s = device(twin.storage(), i);
      if (!s.is_alias_of(real.storage())) real.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(s));
      if (real.sizes() != twin.sizes() || real.strides() != twin.strides() ||
          real.storage_offset() != twin.storage_offset())
        copy_layout(real, twin);
      if (real.is_conj() != twin.is_conj()) real._set_conj(twin.is_conj());
    }
  }
};

// Replace every tensor in a boxed value. Lists are rebuilt, as callers may share them.
void map_tensors(IValue& v, c10::function_ref<Tensor(const Tensor&)> f) {
  if (v.isTensor()) {
    v = f(v.toTensor());
  } else if (v.isTensorList() || v.isOptionalTensorList()) {
    c10::impl::GenericList out(v.toList().elementType());
    for (const IValue& e : v.toListRef()) out.push_back(e.isTensor() ? IValue(f(e.toTensor())) : e);
    v = std::move(out);
  }
}

}  // namespace sim
