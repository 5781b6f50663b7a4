#include "kernels/cuda/dry_run.h"

#include <memory>

#include "kernels/cpu/mutex.h"
#include "kernels/cuda/driver.h"

namespace outboard {
namespace {

Mutex capturing;

}  // namespace

void DryRun(cudaStream_t stream, const std::function<void()>& enqueue) {
  const DriverFunctions& driver = Driver();
  const Lock lock(capturing);
  CheckDriver(driver.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED),
              "starting a capture");
  CUgraph graph = nullptr;
  try {
    enqueue();
  } catch (...) {
    if (driver.cuStreamEndCapture(stream, &graph) == CUDA_SUCCESS) driver.cuGraphDestroy(graph);
    throw;
  }
  CheckDriver(driver.cuStreamEndCapture(stream, &graph), "ending a capture");
  const std::shared_ptr<CUgraph_st> owner(graph, driver.cuGraphDestroy);
  CUgraphExec built = nullptr;
  CheckDriver(driver.cuGraphInstantiateWithFlags(&built, graph, 0), "loading kernels");
  driver.cuGraphExecDestroy(built);
}

void WaitForDevice() {
  const Lock lock(capturing);
  Driver().cuCtxSynchronize();
}

}  // namespace outboard
