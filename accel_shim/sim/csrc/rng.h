// Each card's random number generator.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include <cstring>

#include "devices.h"

namespace sim {

// Counter-based: the state is (seed, offset), and every random op draws from a
// fresh CPU generator derived from it. So the numbers differ from the CPU's.
struct Rng final : c10::GeneratorImpl {
  uint64_t state[2] = {c10::default_rng_seed_val, 0};
  explicit Rng(DeviceIndex i) : GeneratorImpl(Device(backend.type, i), c10::DispatchKeySet(backend.key)) {}
  void set_current_seed(uint64_t s) override {
    state[0] = s;
    state[1] = 0;
  }
  uint64_t current_seed() const override { return state[0]; }
  void set_offset(uint64_t o) override { state[1] = o; }
  uint64_t get_offset() const override { return state[1]; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(true));
    return state[0];
  }
  void set_state(const c10::TensorImpl& t) override {
    at::detail::check_rng_state(t);
    TORCH_CHECK(t.numel() == sizeof state, "RNG state is wrong size");
    std::memcpy(state, t.data(), sizeof state);
  }
  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    auto t = at::detail::empty_cpu({int64_t(sizeof state)}, at::kByte);
    std::memcpy(t.mutable_data_ptr(), state, sizeof state);
    return t.getIntrusivePtr();
  }
  Rng* clone_impl() const override {
    auto* copy = new Rng(device_.index());
    std::memcpy(copy->state, state, sizeof state);
    return copy;
  }
  at::Generator draw() {
    std::lock_guard<std::mutex> hold(mutex_);
    auto stir = [](uint64_t x) {
      x *= 0xD6E8FEB86659FD93ull;
      return x ^ (x >> 32);
    };
    return at::detail::createCPUGenerator(stir(stir(stir(state[0] + 1)) + (state[1] += 4)));
  }
};

const at::Generator& default_rng(DeviceIndex i) {
  static auto& all = *[] {
    auto* v = new std::vector<at::Generator>;
    for (int d = 0; d < kMaxDevices; ++d) v->emplace_back(at::make_generator<Rng>(d)).seed();
    return v;
  }();
  return all.at(i < 0 ? current_device : i);
}

}  // namespace sim
