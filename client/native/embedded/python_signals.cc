#include "client/native/embedded/python_signals.h"

#include <memory>
#include <utility>

#include "kernels/core/error.h"
#include "kernels/cpu/system.h"

namespace outboard::native {
namespace {

// Part of Python's stable ABI. Looking it up keeps this library free of any one version.
struct Interpreter {
  int (*lock)() = nullptr;
  void (*unlock)(int state) = nullptr;
  int (*run_handlers)() = nullptr;
  void (*take_exception)(void** type, void** value, void** traceback) = nullptr;
  void (*set_exception)(void* type, void* value, void* traceback) = nullptr;
  int (*call_soon)(int (*function)(void*), void* argument) = nullptr;
  bool found = Find(lock, "PyGILState_Ensure") && Find(unlock, "PyGILState_Release") &&
               Find(run_handlers, "PyErr_CheckSignals") && Find(take_exception, "PyErr_Fetch") &&
               Find(set_exception, "PyErr_Restore") && Find(call_soon, "Py_AddPendingCall");

  template <class Function>
  static bool Find(Function& function, const char* name) {
    function = reinterpret_cast<Function>(FindSymbolInProcess(name));
    return function != nullptr;
  }
};

const Interpreter& Python() {
  static const Interpreter interpreter;
  return interpreter;
}

struct Exception {
  void *type, *value, *traceback;
};

thread_local Exception* held = nullptr;

int RaiseAgain(void* taken) {
  const std::unique_ptr<Exception> exception(static_cast<Exception*>(taken));
  Python().set_exception(exception->type, exception->value, exception->traceback);
  return -1;
}

}  // namespace

bool RunPythonSignalHandlers() {
  if (held != nullptr) return true;
  if (!OnMainThread() || !Python().found) return false;
  auto exception = std::make_unique<Exception>();
  const int state = Python().lock();
  const bool raised = Python().run_handlers() != 0;
  if (raised) {
    // ctypes must not find it set when the call returns.
    Python().take_exception(&exception->type, &exception->value, &exception->traceback);
    held = exception.release();
  }
  Python().unlock(state);
  return raised;
}

void EndIfInterrupted() {
  if (RunPythonSignalHandlers()) throw Error(Code::kCancelled, "a signal has interrupted the call");
}

void RaiseInterruption() {
  if (held == nullptr) return;
  const int state = Python().lock();
  Python().call_soon(RaiseAgain, std::exchange(held, nullptr));
  Python().unlock(state);
}

}  // namespace outboard::native
