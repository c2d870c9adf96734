// The one translation unit: torch's headers are most of the compile time, so they are read once.
#include <pthread.h>

#include "autocast.h"
#include "collectives.h"
#include "guard.h"
#include "hooks.h"
#include "kernels.h"
#include "profiler.h"

namespace sim {

void install(std::string label, int cards, int64_t capacity, std::vector<std::string> visibility_variables,
             bool ids_must_ascend, bool has_float64) {
  TORCH_CHECK_VALUE(0 <= cards && cards <= kMaxDevices, "At most ", kMaxDevices, " cards can be simulated");
  hardware = {label, cards, capacity, visibility_variables, ids_must_ascend, has_float64};
  // The lock is held across a fork, so that no child inherits it from a thread that is not there.
  pthread_atfork([] { memory_lock.lock(); }, [] { memory_lock.unlock(); },
                 [] {
                   memory_lock.unlock();
                   driver.bad_fork = driver.started;
                 });
  c10::impl::registerDeviceGuard(kDevice, new Guard);
  c10::SetAllocator(kDevice, &memory);
  at::setHostAllocator(kDevice, &pinned);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  torch::profiler::impl::registerPrivateUse1Methods(new Profiler);
  register_kernels();
  register_autocast();
}

}  // namespace sim

PYBIND11_MODULE(_simulator, m) {
  using namespace sim;
  using BackendPtr = c10::intrusive_ptr<c10d::Backend>;
  m.def("install", &install);
  m.def("visible_cards", &visible_cards);
  m.def("start", &start_driver);
  m.def("started", [] { return driver.started.load(); });
  m.def("bad_fork", [] { return driver.bad_fork; });
  m.def("current", [] { return int(current_device); });
  m.def("select", [](int i) { current_device = checked_index(std::min(i, 127)); });  // an index is one byte
  m.def("generator", [](int i) { return default_rng(i); });
  m.def("fraction", [](int i) { return ledgers[checked_index(i)].fraction; });
  m.def("set_fraction", [](int i, double fraction) { ledgers[checked_index(i)].fraction = fraction; });
  m.def("collectives", [](std::string name, BackendPtr gloo) -> BackendPtr {
    return c10::make_intrusive<Collectives>(std::move(name), std::move(gloo));
  });
}
