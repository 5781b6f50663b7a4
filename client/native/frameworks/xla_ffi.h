// The part of XLA's foreign function interface that Outboard uses, declared here so that no header
// of a framework is needed. These layouts are the same in versions 0.1 to 0.6.
//
// XLA may add fields at the end of a structure, and each structure starts with its size.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace outboard::native::xla {

inline constexpr int kMajorVersion = 0;
inline constexpr int kOldestMinorVersion = 1;
inline constexpr int kNewestMinorVersion = 6;

// NOLINTBEGIN(performance-enum-size): they are C's.
enum class Type : int {
  kBool = 1,
  kInt8 = 2,
  kInt16 = 3,
  kInt32 = 4,
  kInt64 = 5,
  kUint8 = 6,
  kUint16 = 7,
  kUint32 = 8,
  kUint64 = 9,
  kFloat16 = 10,
  kFloat32 = 11,
  kFloat64 = 12,
  kBFloat16 = 16,
};
enum class ExtensionKind : int { kMetadata = 1 };
enum class OperandKind : int { kBuffer = 1 };
enum class AttributeKind : int { kScalar = 3, kString = 4 };
enum class Stage : int { kExecute = 3 };
// NOLINTEND(performance-enum-size)

struct Context;
struct Failure;  // Whoever receives one owns it. Null stands for success.

struct Extension {
  size_t size;
  ExtensionKind kind;
  Extension* next;
};

struct Header {
  size_t size;
  Extension* extension = nullptr;
};

struct Version {
  Header header;
  int major;
  int minor;
};

struct Metadata {
  size_t size;
  Version version;
  uint32_t traits;
};

struct MetadataExtension {
  Extension extension;
  Metadata* metadata;
};

struct Bytes {
  const char* data;
  size_t size;

  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size goes with it.
  static Bytes Of(std::string_view text) { return {text.data(), text.size()}; }
  std::string_view text() const { return {data, size}; }
};

struct Scalar {
  Type type;
  const void* value;
};

struct Buffer {
  Header header;
  Type type;
  void* data;
  int64_t rank;
  const int64_t* shape;
};

struct Operands {
  Header header;
  int64_t count;
  const OperandKind* kinds;
  const Buffer* const* buffers;
};

struct Attributes {
  Header header;
  int64_t count;
  const AttributeKind* kinds;
  const Bytes* const* names;
  const void* const* values;
};

struct Api;

struct CallFrame {
  Header header;
  const Api* api;
  Context* context;
  Stage stage;
  Operands inputs;
  Operands results;
  Attributes attributes;
};

using Handler = Failure*(CallFrame*);

struct NewFailure {
  Header header = {sizeof(NewFailure)};
  const char* message;
  int code;  // gRPC's.
};

struct FailureDetails {
  Header header = {sizeof(FailureDetails)};
  Failure* failure;
  const char* message = nullptr;
  int code = 0;  // Since 0.4.
};

struct DropFailure {
  Header header = {sizeof(DropFailure)};
  Failure* failure;
};

struct Registration {
  Header header = {sizeof(Registration)};
  Bytes name;
  Bytes platform;
  Handler* instantiate = nullptr;
  Handler* prepare = nullptr;
  Handler* initialize = nullptr;
  Handler* execute;
  // Before 0.4 the traits are in the place of `record`. Both are zero, so either reading is right.
  Handler* record = nullptr;
  uint32_t traits = 0;
};

struct GetStream {
  Header header = {sizeof(GetStream)};
  Context* context;
  void* stream = nullptr;
};

struct Allocate {
  Header header = {sizeof(Allocate)};
  Context* context;
  size_t bytes;
  size_t alignment;
  void* data = nullptr;
};

struct Free {
  Header header = {sizeof(Free)};
  Context* context;
  size_t bytes;
  void* data;
};

struct Api {
  Header header;
  Version version;
  const void* internal;
  Failure* (*new_failure)(NewFailure*);
  void (*failure_details)(FailureDetails*);
  void (*drop_failure)(DropFailure*);
  Failure* (*register_handler)(Registration*);
  Failure* (*get_stream)(GetStream*);
  const void* register_type;
  const void* get_user_data;
  const void* set_state;
  const void* get_state;
  Failure* (*allocate)(Allocate*);
  Failure* (*free)(Free*);
};

}  // namespace outboard::native::xla
