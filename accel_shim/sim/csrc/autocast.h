// Autocast: torch's own op lists for accelerators, applied by one boxed kernel.
#pragma once

#include <ATen/autocast_mode.h>

#include "fallback.h"

namespace sim {

enum class Cast { lower, fp32, widest };
template <Cast policy>
void autocast(const c10::OperatorHandle& op, Stack* stack) {
  c10::impl::ExcludeDispatchKeyGuard off(DispatchKey::AutocastPrivateUse1);
  auto to = policy == Cast::fp32 ? at::kFloat : at::autocast::get_autocast_dtype(kDevice);
  auto each = [&](c10::function_ref<Tensor(const Tensor&)> f) {
    for (size_t n = stack->size() - op.schema().arguments().size(); n < stack->size(); ++n) map_tensors((*stack)[n], f);
  };
  if (policy == Cast::widest)
    each([&](const Tensor& t) {
      if (on_device(t) && t.scalar_type() == at::kFloat) to = at::kFloat;
      return t;
    });
  each([&](const Tensor& t) { return at::autocast::cached_cast(to, t, kDevice); });
  op.callBoxed(stack);
}

void register_autocast() {
  library("_", DispatchKey::AutocastPrivateUse1).fallback(torch::CppFunction::makeFallthrough());
  auto& amp = library("aten", DispatchKey::AutocastPrivateUse1);
#define NAME(op, ...) #op __VA_OPT__("." #__VA_ARGS__),
  for (auto n : {AT_FORALL_LOWER_PRECISION_FP(NAME)}) amp.impl(n, boxed<autocast<Cast::lower>>());
  for (auto n : {AT_FORALL_FP32(NAME) AT_FORALL_FP32_SET_OPT_DTYPE(NAME) "norm.Scalar", "norm.ScalarOpt_dim"})
    amp.impl(n, boxed<autocast<Cast::fp32>>());
  for (auto n : {AT_FORALL_PROMOTE(NAME)}) amp.impl(n, boxed<autocast<Cast::widest>>());
#undef NAME
}

}  // namespace sim
