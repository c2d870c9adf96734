// Device time for torch.profiler. Work is synchronous, so it is the time that the host spent in the op.
#pragma once

#include <c10/util/ApproximateClock.h>
#include <torch/csrc/profiler/stubs/base.h>

#include "devices.h"

namespace sim {

struct Profiler final : torch::profiler::impl::ProfilerStubs {
  using Stamp = torch::profiler::impl::ProfilerVoidEventStub;
  static int64_t nanoseconds(const Stamp* stamp) { return *static_cast<int64_t*>(stamp->get()); }

  bool enabled() const override { return true; }
  void record(DeviceIndex* device, Stamp* stamp, int64_t* host_time) const override {
    const int64_t now = c10::getTime();
    if (device) *device = current_device;
    if (host_time) *host_time = now;
    *stamp = std::make_shared<int64_t>(now);
  }
  float elapsed(const Stamp* start, const Stamp* end) const override {
    return (nanoseconds(end) - nanoseconds(start)) / 1e3;
  }
  void onEachDevice(std::function<void(int)> op) const override {
    for (int i = 0; i < device_count(); ++i) op(i);
  }
  void synchronize() const override {}
  void mark(const char*) const override {}
  void rangePush(const char*) const override {}
  void rangePop() const override {}
};

}  // namespace sim
