// On MPS a non-blocking copy reads or writes the host's memory later, where CUDA waits unless that memory is pinned.
// Here "later" is when the device is next used or waited for.
#pragma once

#include "twins.h"

namespace sim {

struct LateCopies {
  using Copies = std::vector<std::pair<Tensor, Tensor>>;  // to, from
  std::mutex lock;
  Copies waiting;

  void add(const Tensor& to, const Tensor& from) {
    auto as_it_is_now = [](const Tensor& t) { return relabel(t, t.storage(), DispatchKey::CPU); };
    std::lock_guard<std::mutex> hold(lock);
    waiting.emplace_back(as_it_is_now(to), as_it_is_now(from));
  }
  void finish() {
    if (!is_mps()) return;
    Copies done;  // freed after the lock, because freeing a storage may need the GIL
    std::lock_guard<std::mutex> hold(lock);
    BelowAutograd below_autograd;
    done.swap(waiting);
    for (auto& [to, from] : done) to.copy_(from);
  }
};
LateCopies& late_copies = *new LateCopies;  // never destroyed, like the memory that it holds

}  // namespace sim
