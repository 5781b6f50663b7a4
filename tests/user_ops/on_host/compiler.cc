// An NVRTC that has the host's compiler make a shared library of the program. The "machine code" is
// that library's path. STAND_IN_COMPILER names the script that runs the compiler.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <list>
#include <string>

namespace {

struct Program {
  std::string folder, log, library;
  std::list<std::string> expressions, symbols;
};

void Write(const std::filesystem::path& path, const std::string& text) {
  std::filesystem::create_directories(path.parent_path());
  std::ofstream(path, std::ios::app) << text;
}

int SizeOf(const std::string& text, size_t* size) {
  *size = text.size() + 1;
  return 0;
}

int CopyOf(const std::string& text, char* bytes) {
  std::copy_n(text.c_str(), text.size() + 1, bytes);
  return 0;
}

}  // namespace

extern "C" {

int nvrtcVersion(int* major, int* minor) {
  *major = 13;
  return *minor = 0;
}
int nvrtcGetNumSupportedArchs(int* count) {
  *count = 1;
  return 0;
}
int nvrtcGetSupportedArchs(int* architectures) {
  *architectures = 90;
  return 0;
}
const char* nvrtcGetErrorString(int /*status*/) { return "the stand-in refuses"; }

int nvrtcCreateProgram(Program** program, const char* source, const char* /*name*/, int count,
                       const char* const* headers, const char* const* names) {
  std::string folder = std::filesystem::temp_directory_path() / "program-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return 1;
  *program = new Program{.folder = folder, .library = folder + "/program.so"};
  Write(folder + "/program.cc", source);
  for (int i = 0; i < count; ++i) Write(folder + "/" + names[i], headers[i]);
  return 0;
}
int nvrtcDestroyProgram(Program** program) {
  delete *program;
  return 0;
}

int nvrtcAddNameExpression(Program* program, const char* expression) {
  program->expressions.emplace_back(expression);
  const std::string& symbol =
      program->symbols.emplace_back("kernel" + std::to_string(program->symbols.size()));
  Write(program->folder + "/program.cc",
        "extern \"C\" const int " + symbol + "_bytes = sizeof(Args);\nextern \"C\" void " + symbol +
            "(const Args* a, const StandInThread* thread) { running = thread; (" + expression +
            ")(*a); }\n");
  return 0;
}
int nvrtcGetLoweredName(Program* program, const char* expression, const char** symbol) {
  const auto index = std::distance(program->expressions.begin(),
                                   std::ranges::find(program->expressions, expression));
  *symbol = std::next(program->symbols.begin(), index)->c_str();
  return 0;
}

int nvrtcCompileProgram(Program* program, int /*count*/, const char* const* /*options*/) {
  char* words[] = {std::getenv("STAND_IN_COMPILER"), program->folder.data(), nullptr};
  pid_t child = 0;
  int status = 1;
  if (words[0] != nullptr && posix_spawn(&child, words[0], nullptr, nullptr, words, environ) == 0)
    waitpid(child, &status, 0);
  std::ifstream log(program->folder + "/log");
  std::getline(log, program->log, '\0');
  return status;
}

int nvrtcGetProgramLogSize(Program* program, size_t* size) { return SizeOf(program->log, size); }
int nvrtcGetProgramLog(Program* program, char* bytes) { return CopyOf(program->log, bytes); }
int nvrtcGetCUBINSize(Program* program, size_t* size) { return SizeOf(program->library, size); }
int nvrtcGetCUBIN(Program* program, char* bytes) { return CopyOf(program->library, bytes); }
int nvrtcGetPTXSize(Program* /*program*/, size_t* size) { return SizeOf("", size); }
int nvrtcGetPTX(Program* /*program*/, char* bytes) { return CopyOf("", bytes); }
}
