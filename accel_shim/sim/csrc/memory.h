// Device memory is host memory that is charged to a card. Nothing is cached, so reserved equals allocated.
#pragma once

#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <cstring>
#include <map>

#include "devices.h"

namespace sim {

constexpr size_t kBlockSize = 512;  // caching allocators round every request up to this

std::mutex memory_lock;

struct Ledger {
  c10::CachingAllocator::Stat bytes, blocks;
  int64_t ooms = 0;
  double fraction = 1;
} ledgers[kMaxDevices];

void out_of_memory(DeviceIndex i, int64_t wanted) {
  using c10::CachingAllocator::format_size;
  const auto allocated = format_size(ledgers[i].bytes.current);
  // MPS raises a plain RuntimeError, which `except torch.OutOfMemoryError` does not catch.
  TORCH_CHECK(!is_mps(), "MPS backend out of memory (MPS allocated: ", allocated,
              ", other allocations: 0 bytes, max allowed: ", format_size(hardware.capacity * ledgers[i].fraction),
              "). Tried to allocate ", format_size(wanted), " on private pool.");
  TORCH_CHECK_WITH(OutOfMemoryError, false, hardware.label, " out of memory. Tried to allocate ", format_size(wanted),
                   " (", hardware.label, " ", int(i), "; ", format_size(hardware.capacity), " total capacity; ",
                   allocated, " already allocated)");
}

// One device allocation: charged to a ledger for as long as it lives.
struct Block {
  DeviceIndex index;
  int64_t charge;
  c10::Storage host;
  Block(DeviceIndex i, size_t n) : index(i), charge((n + kBlockSize - 1) / kBlockSize * kBlockSize) {
    start_driver();
    std::lock_guard<std::mutex> hold(memory_lock);
    auto& ledger = ledgers[i];
    if (charge > int64_t(hardware.capacity * ledger.fraction) - ledger.bytes.current) {
      ++ledger.ooms;
      out_of_memory(i, charge);
    }
    ledger.bytes.increase(charge);
    ledger.blocks.increase(charge > 0);
  }
  ~Block() {
    std::lock_guard<std::mutex> hold(memory_lock);
    ledgers[index].bytes.decrease(charge);
    ledgers[index].blocks.decrease(charge > 0);
  }
};

// Device memory of n bytes; takes over `host` if given instead of allocating.
c10::DataPtr device_memory(DeviceIndex i, size_t n, c10::Storage host = {}) {
  auto block = std::make_unique<Block>(i, n);
  block->host =
      host ? std::move(host) : c10::Storage(c10::Storage::use_byte_size_t(), int64_t(n), c10::GetCPUAllocator());
  void* data = block->host.mutable_data();
  return {data, block.release(), [](void* p) { delete static_cast<Block*>(p); }, Device(backend.type, i)};
}

struct Memory final : c10::DeviceAllocator {
  c10::DataPtr allocate(size_t n) override { return device_memory(checked_index(-1), n); }
  void copy_data(void* to, const void* from, size_t n) const override { std::memcpy(to, from, n); }
  bool initialized() override { return driver.started; }
  void emptyCache(c10::MempoolId_t) override {}
  void recordStream(const c10::DataPtr&, Stream) override {}
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(DeviceIndex i) override {
    auto& ledger = ledgers[checked_index(i)];
    std::lock_guard<std::mutex> hold(memory_lock);
    c10::CachingDeviceAllocator::DeviceStats s;
    s.allocated_bytes[0] = s.reserved_bytes[0] = s.active_bytes[0] = s.requested_bytes[0] = ledger.bytes;
    s.allocation[0] = s.segment[0] = s.active[0] = ledger.blocks;
    s.num_ooms = ledger.ooms;
    return s;
  }
  void resetAccumulatedStats(DeviceIndex i) override {
    auto& ledger = ledgers[checked_index(i)];
    ledger.bytes.reset_accumulated();
    ledger.blocks.reset_accumulated();
    ledger.ooms = 0;
  }
  void resetPeakStats(DeviceIndex i) override {
    auto& ledger = ledgers[checked_index(i)];
    ledger.bytes.reset_peak();
    ledger.blocks.reset_peak();
  }
  std::pair<size_t, size_t> getMemoryInfo(DeviceIndex i) override {
    return {hardware.capacity - ledgers[checked_index(i)].bytes.current, hardware.capacity};
  }
};
Memory& memory = *new Memory;  // never destroyed: tensors can outlive static destructors

// Ordinary host memory whose address ranges are remembered, so that is_pinned() can answer.
struct Pinned final : at::HostAllocator {
  static inline auto& ranges = *new std::map<const char*, size_t>;
  c10::DataPtr allocate(size_t n) override {
    void* p = c10::alloc_cpu(std::max<size_t>(n, 1));
    std::lock_guard<std::mutex> hold(memory_lock);
    ranges[static_cast<char*>(p)] = std::max<size_t>(n, 1);
    return {p, p, &release, Device(c10::kCPU)};
  }
  static void release(void* p) {
    std::lock_guard<std::mutex> hold(memory_lock);
    ranges.erase(static_cast<char*>(p));
    c10::free_cpu(p);
  }
  static bool owns(const char* p) {
    std::lock_guard<std::mutex> hold(memory_lock);
    auto it = ranges.upper_bound(p);
    return it != ranges.begin() && (--it, p < it->first + it->second);
  }
  void copy_data(void* to, const void* from, size_t n) const override { std::memcpy(to, from, n); }
  bool record_event(void*, void*, Stream) override { return true; }
  void empty_cache() override {}
  at::HostStats get_stats() override { return {}; }
  void reset_accumulated_stats() override {}
  void reset_peak_stats() override {}
};
Pinned& pinned = *new Pinned;

}  // namespace sim
