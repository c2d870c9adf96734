// Autocast: torch's own op lists for accelerators, applied by one boxed kernel.
#pragma once

#include <ATen/autocast_mode.h>

#include <set>

#include "fallback.h"

namespace sim {

enum class Cast { lower, fp32, widest };
template <Cast policy>
void autocast(const c10::OperatorHandle& op, Stack* stack) {
  c10::impl::ExcludeDispatchKeyGuard off(DispatchKey::AutocastPrivateUse1);
  auto to = policy == Cast::fp32 ? at::kFloat : at::autocast::get_autocast_dtype(backend.type);
  auto each = [&](c10::function_ref<Tensor(const Tensor&)> f) {
    for (size_t n = stack->size() - op.schema().arguments().size(); n < stack->size(); ++n) map_tensors((*stack)[n], f);
  };
  if (policy == Cast::widest)
    each([&](const Tensor& t) {
      if (on_device(t) && t.scalar_type() == at::kFloat) to = at::kFloat;
      return t;
    });
  each([&](const Tensor& t) { return at::autocast::cached_cast(to, t, backend.type); });
  op.callBoxed(stack);
}

// `uncast` names the ops on torch's lists that the vendor leaves alone.
void register_autocast(const std::set<std::string>& uncast) {
  library("_", DispatchKey::AutocastPrivateUse1).fallback(torch::CppFunction::makeFallthrough());
  auto& amp = library("aten", DispatchKey::AutocastPrivateUse1);
  auto add = [&](std::initializer_list<const char*> names, auto kernel) {
    for (auto name : names)
      if (!uncast.contains(name)) amp.impl(name, kernel());
  };
#define NAME(op, ...) #op __VA_OPT__("." #__VA_ARGS__),
  add({AT_FORALL_LOWER_PRECISION_FP(NAME)}, boxed<autocast<Cast::lower>>);
  add({AT_FORALL_FP32(NAME) AT_FORALL_FP32_SET_OPT_DTYPE(NAME) "norm.Scalar", "norm.ScalarOpt_dim"},
      boxed<autocast<Cast::fp32>>);
  add({AT_FORALL_PROMOTE(NAME)}, boxed<autocast<Cast::widest>>);
#undef NAME
}

}  // namespace sim
