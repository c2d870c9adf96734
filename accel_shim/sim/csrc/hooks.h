// The questions that torch asks of any accelerator.
#pragma once

#include <ATen/detail/PrivateUse1HooksInterface.h>

#include "memory.h"
#include "rng.h"

namespace sim {

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return device_count() > 0; }
  void init() const override { start_driver(); }
  bool hasPrimaryContext(DeviceIndex) const override { return driver.started; }
  DeviceIndex deviceCount() const override { return device_count(); }
  DeviceIndex getCurrentDevice() const override { return current_device; }
  void setCurrentDevice(DeviceIndex i) const override { current_device = checked_index(i); }
  DeviceIndex exchangeDevice(DeviceIndex i) const override {
    return i < 0 ? -1 : std::exchange(current_device, checked_index(i));
  }
  DeviceIndex maybeExchangeDevice(DeviceIndex i) const override { return exchangeDevice(i); }
  const at::Generator& getDefaultGenerator(DeviceIndex i) const override { return default_rng(checked_index(i)); }
  at::Generator getNewGenerator(DeviceIndex i) const override { return at::make_generator<Rng>(i); }
  bool isPinnedPtr(const void* p) const override { return Pinned::owns(static_cast<const char*>(p)); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned; }
  void resizePrivateUse1Bytes(const c10::Storage& s, size_t n) const override {
    TORCH_CHECK(s.resizable(), "Trying to resize storage that is not resizable");
    auto fresh = device_memory(s.device().index(), n);
    if (s.data() && n) std::memcpy(fresh.get(), s.data(), std::min(n, s.nbytes()));
    s.set_data_ptr_noswap(std::move(fresh));
    s.set_nbytes(n);
  }
};

}  // namespace sim
