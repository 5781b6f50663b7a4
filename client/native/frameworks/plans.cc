#include "client/native/frameworks/plans.h"

#include <algorithm>
#include <bit>
#include <string>
#include <unordered_map>

#include "client/native/embedded/python_signals.h"
#include "client/native/frameworks/python_gate.h"
#include "kernels/core/error.h"
#include "kernels/core/operator.h"
#include "kernels/cpu/mutex.h"
#include "kernels/cpu/system.h"

namespace outboard::native {
namespace {

// As many as Python keeps of each kind. Each holds a prepared call on the server.
constexpr size_t kPlansKept = 4096;
constexpr std::chrono::seconds kLongestWaitAtExit(5);
constexpr size_t kMostAddresses = 2 * kMaxTensors + 1;

void CheckAdmitted(const PythonGate::Visit& visit) {
  if (!visit.admitted()) throw Error(Code::kUnavailable, "Outboard cannot run: Python is ending");
}

template <class Function, class... Arguments>
void AskPython(Function* function, Arguments... arguments) {
  RunPythonSignalHandlers();  // The function would swallow their exceptions as it starts.
  OutboardOutcome outcome = {static_cast<int>(Code::kCancelled),
                             {"a signal has interrupted the call"}};
  function(arguments..., &outcome);
  if (outcome.status != 0) throw Error(static_cast<Code>(outcome.status), outcome.message.data());
}

void AppendWords(std::string& key, std::span<const int64_t> words) {
  key.append(reinterpret_cast<const char*>(words.data()), words.size_bytes());
}

void WriteKey(std::string& key, std::string_view description, std::span<const DenseTensor> inputs,
              int gpu) {
  key.clear();
  AppendWords(key, std::array<int64_t, 2>{gpu, std::ssize(inputs)});
  for (const auto& [dtype, shape] : inputs) {
    AppendWords(key, std::array<int64_t, 2>{static_cast<int64_t>(dtype), std::ssize(shape)});
    AppendWords(key, shape);
  }
  key += description;
}

std::vector<int64_t> Encoded(std::span<const DenseTensor> inputs) {
  std::vector<int64_t> words = {std::ssize(inputs)};
  for (const auto& [dtype, shape] : inputs) {
    words.push_back(static_cast<int64_t>(dtype));
    words.push_back(std::ssize(shape));
    words.insert(words.end(), shape.begin(), shape.end());
    words.resize(words.size() + shape.size(), 1);
    int64_t* strides = words.data() + words.size() - shape.size();
    for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  }
  return words;
}

class PlanCache {
 public:
  explicit PlanCache(const OutboardDispatcher& dispatcher) : gate_(dispatcher) {}

  PythonGate& gate() { return gate_; }

  std::shared_ptr<const DensePlan> Find(std::string_view description,
                                        std::span<const DenseTensor> inputs, int gpu) {
    thread_local std::string key;
    WriteKey(key, description, inputs, gpu);
    if (auto kept = Kept(key)) return kept;
    std::string own_key = key;  // Python may make another call on this thread.
    auto made = std::make_shared<const DensePlan>(gate_, std::string(description).c_str(),
                                                  Encoded(inputs).data(), gpu);
    Keep(std::move(own_key), made);
    return made;
  }

 private:
  using Plans = std::unordered_map<std::string, std::shared_ptr<const DensePlan>>;

  std::shared_ptr<const DensePlan> Kept(const std::string& key) {
    const PythonGate::Visit python(gate_);
    CheckAdmitted(python);
    const ReaderLock lock(mutex_);
    const auto found = plans_.find(key);
    return found == plans_.end() || generation_ != *python->generation ? nullptr : found->second;
  }

  void Keep(std::string key, const std::shared_ptr<const DensePlan>& plan) {
    Plans dropped;  // Releasing them takes Python's lock, so they outlive ours.
    const Lock lock(mutex_);
    if (plan->generation() < generation_) return;
    // Keeping them in order of use would make every look-up a writer.
    if (plan->generation() > generation_ || plans_.size() >= kPlansKept) dropped.swap(plans_);
    generation_ = plan->generation();
    plans_.try_emplace(std::move(key), plan);
  }

  PythonGate gate_;
  SharedMutex mutex_;
  uint64_t generation_ OUTBOARD_GUARDED_BY(mutex_) = 0;  // Of all the plans.
  Plans plans_ OUTBOARD_GUARDED_BY(mutex_);
};

std::atomic<const OutboardDispatcher*> opened = nullptr;
std::atomic<PlanCache*> shared_cache = nullptr;

// Never destroyed, since frameworks' threads outlive static objects. A forked child starts its own:
// a thread that it lacks may have held the lock, or have been in Python.
PlanCache& Cache() {
  PlanCache* cache = shared_cache;
  if (cache != nullptr) return *cache;
  if (opened == nullptr) {
    throw Error(Code::kFailedPrecondition,
                "Outboard is not set up; import outboard.jax or outboard.tensorflow first");
  }
  auto made = std::make_unique<PlanCache>(*opened);
  return shared_cache.compare_exchange_strong(cache, made.get()) ? *made.release() : *cache;
}

}  // namespace

DensePlan::DensePlan(PythonGate& gate, const char* description, const int64_t* inputs, int gpu)
    : plan_(nullptr, {&gate}) {
  const PythonGate::Visit python(gate);
  CheckAdmitted(python);
  const OutboardPlan* plan = nullptr;
  AskPython(python->plan, description, inputs, gpu, &plan);
  plan_.reset(plan);
  call_ = plan->call;
  generation_ = plan->generation;
  const int64_t* words = plan->layout;
  workspace_bytes_ = *words++;
  outputs_.resize(*words++);
  for (TensorSpec& output : outputs_) {
    const int64_t* shape = words + 2;
    const int64_t* strides = shape + words[1];
    output = {static_cast<DType>(words[0]), {shape, strides}, {strides, strides + words[1]}};
    words = strides + words[1];
  }
}

void DensePlan::Release::operator()(const OutboardPlan* plan) const {
  if (const PythonGate::Visit python(*gate); python.admitted()) python->release(plan);
}

int DensePlan::RunNatively(void* stream, std::span<const uint64_t> addresses,
                           uint64_t staged) const {
  if (call_ == nullptr || addresses.size() > kMostAddresses) return OUTBOARD_NOT_YET;
  std::array<uint64_t, 3 + kMostAddresses> words = {std::bit_cast<uint64_t>(call_),
                                                    std::bit_cast<uint64_t>(stream), staged};
  std::ranges::copy(addresses, words.begin() + 3);
  return outboard_run(words.data());
}

bool DensePlan::TryRun(void* stream, std::span<const uint64_t> addresses) const {
  // The native call is Python's to free, so this is a visit too.
  const PythonGate::Visit python(*plan_.get_deleter().gate);
  return python.admitted() && RunNatively(stream, addresses, 0) == 0;
}

void DensePlan::Run(void* stream, std::span<const uint64_t> addresses, uint64_t staged) const {
  const PythonGate::Visit python(*plan_.get_deleter().gate);
  CheckAdmitted(python);
  const int status = RunNatively(stream, addresses, staged);
  if (status != 0) AskPython(python->run, plan_.get(), status, stream, addresses.data());
}

std::shared_ptr<const DensePlan> FindPlan(std::string_view description,
                                          std::span<const DenseTensor> inputs, int gpu) {
  return Cache().Find(description, inputs, gpu);
}

}  // namespace outboard::native

void outboard_dispatch_open(const OutboardDispatcher* dispatcher) {
  using namespace outboard::native;
  if (opened.exchange(dispatcher) == nullptr) {
    outboard::InForkedChildren([] { shared_cache = nullptr; });
  }
}

void outboard_dispatch_close() {
  using namespace outboard::native;
  if (opened != nullptr) Cache().gate().Close(kLongestWaitAtExit);
}
