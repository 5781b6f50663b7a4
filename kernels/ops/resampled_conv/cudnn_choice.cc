#include "kernels/ops/resampled_conv/cudnn_choice.h"

#include <map>
#include <optional>

#include "kernels/cuda/nvidia_library.h"

namespace outboard::cudnn {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFile = kOnWindows ? "cudnn64_9.dll" : "libcudnn.so.9";
constexpr int kTuring = 75, kNewestCuda = 13;
constexpr size_t kFirstWithoutVolta = 91100;

struct Release {
  size_t version;  // As in 91002 for 9.10.2.
  int cuda;        // The major version.
};

Release ReleaseOf(void* library) {
  size_t (*version)() = LibraryFunction(library, "cudnnGetVersion");
  size_t (*runtime)() = LibraryFunction(library, "cudnnGetCudartVersion");
  return {version(), static_cast<int>(runtime() / 1000)};
}

// cuDNN's parts find each other by name and never unload, so a copy that was only asked for its
// version would mix with the chosen one. Hence it is asked in a namespace of its own. A process
// has few of those, so the answers are kept.
std::optional<Release> Peek(const fs::path& place) {
  static std::map<fs::path, Release> answers;
  if (!answers.contains(place)) {
    const fs::path part = place.parent_path() / "libcudnn_graph.so.9";
    void* library = OpenLibraryApart(part);
    if (library == nullptr) return std::nullopt;
    answers[place] = ReleaseOf(library);
  }
  return answers[place];
}

struct Machine {
  int driver, architecture;

  bool Loads(int cuda) const { return driver == 0 || driver / 1000 >= cuda; }
  bool PredatesTuring() const { return architecture != 0 && architecture < kTuring; }
  bool RunsEveryRelease() const { return Loads(kNewestCuda) && !PredatesTuring(); }

  std::optional<std::string> ObjectionTo(const Release& release) const {
    const std::string name =
        Text("cuDNN 9.", release.version / 100 % 100, " for CUDA ", release.cuda);
    if (PredatesTuring() && release.version >= kFirstWithoutVolta)
      return Text(name, " has no code for this GPU (sm_", architecture, ")");
    if (!Loads(release.cuda)) return name + " needs a newer driver";
    return std::nullopt;
  }

  Error Lacks(std::string_view problem) const {
    return {Code::kFailedPrecondition,
            Text("convolutions on a GPU need cuDNN 9, and ", problem,
                 "; where the kernels run: pip install ",
                 PredatesTuring() ? "'nvidia-cudnn-cu12>=9,<9.11'" : "nvidia-cudnn-cu12")};
  }
};

void* OpenFirstThatRuns(const Machine& machine) {
  std::optional<std::string> first_objection;
  for (const fs::path& place : PlacesOfNvidiaLibrary("cudnn", {kFile})) {
    const auto release = machine.RunsEveryRelease() ? std::nullopt : Peek(place);
    if (const auto objection = release ? machine.ObjectionTo(*release) : std::nullopt) {
      if (!first_objection) first_objection = objection;
    } else if (void* library = OpenLibrary(place)) {
      return library;
    }
  }
  throw machine.Lacks(first_objection.value_or(Text(kFile, " was not found")));
}

}  // namespace

void* Open(int driver, int architecture) {
  const Machine machine{driver, architecture};
  void* library = LoadedLibrary(kFile);
  if (library == nullptr) library = OpenFirstThatRuns(machine);
  if (machine.RunsEveryRelease()) return library;
  if (const auto objection = machine.ObjectionTo(ReleaseOf(library)))
    throw machine.Lacks(*objection);
  return library;
}

}  // namespace outboard::cudnn
