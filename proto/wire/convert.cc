#include "proto/wire/convert.h"

namespace outboard {
namespace {

constexpr auto kBadRequestType = "type.googleapis.com/google.rpc.BadRequest";

// The protocol's numbers start at 1.
static_assert(v1::DATA_TYPE_FLOAT16 == static_cast<int>(DType::kFloat16) + 1 &&
              v1::DATA_TYPE_BFLOAT16 == static_cast<int>(DType::kBFloat16) + 1 &&
              v1::DATA_TYPE_FLOAT32 == static_cast<int>(DType::kFloat32) + 1 &&
              v1::DATA_TYPE_FLOAT64 == static_cast<int>(DType::kFloat64) + 1 &&
              v1::DATA_TYPE_INT32 == static_cast<int>(DType::kInt32) + 1 &&
              v1::DATA_TYPE_UINT8 == static_cast<int>(DType::kUint8) + 1 &&
              v1::DATA_TYPE_INT64 == static_cast<int>(DType::kInt64) + 1 &&
              v1::DATA_TYPE_BOOL == static_cast<int>(DType::kBool) + 1 &&
              v1::DATA_TYPE_INT8 == static_cast<int>(DType::kInt8) + 1 &&
              v1::DATA_TYPE_INT16 == static_cast<int>(DType::kInt16) + 1 &&
              v1::DATA_TYPE_UINT16 == static_cast<int>(DType::kUint16) + 1 &&
              v1::DATA_TYPE_UINT32 == static_cast<int>(DType::kUint32) + 1 &&
              v1::DATA_TYPE_UINT64 == static_cast<int>(DType::kUint64) + 1 &&
              v1::DataType_MAX == kTypeNames.size());

Attribute AttributeOf(const std::string& name, const v1::Attribute& message) {
  switch (message.value_case()) {
    case v1::Attribute::kBoolValue:
      return message.bool_value();
    case v1::Attribute::kIntValue:
      return message.int_value();
    case v1::Attribute::kFloatValue:
      return message.float_value();
    case v1::Attribute::kStringValue:
      return message.string_value();
    case v1::Attribute::kInts:
      return Dims(message.ints().values().begin(), message.ints().values().end());
    case v1::Attribute::kStrings:
      return Names(message.strings().values().begin(), message.strings().values().end());
    case v1::Attribute::kFloats:
      return NumberList(message.floats().values().begin(), message.floats().values().end());
    case v1::Attribute::VALUE_NOT_SET:
      break;
  }
  throw InvalidArgument(name, "has no value; set one, or leave the attribute out");
}

struct AttributeWriter {
  v1::Attribute* message;

  void operator()(bool value) const { message->set_bool_value(value); }
  void operator()(int64_t value) const { message->set_int_value(value); }
  void operator()(double value) const { message->set_float_value(value); }
  void operator()(const std::string& value) const { message->set_string_value(value); }
  void operator()(const Dims& values) const {
    message->mutable_ints()->mutable_values()->Add(values.begin(), values.end());
  }
  void operator()(const NumberList& values) const {
    message->mutable_floats()->mutable_values()->Add(values.begin(), values.end());
  }
  void operator()(const Names& values) const {
    message->mutable_strings()->mutable_values()->Add(values.begin(), values.end());
  }
};

}  // namespace

TensorSpec SpecOf(const v1::Tensor& tensor) {
  const v1::TensorSpec& message = tensor.spec();
  if (message.dtype() == v1::DATA_TYPE_UNSPECIFIED || !v1::DataType_IsValid(message.dtype())) {
    throw InvalidArgument(tensor.name(), "has data type ", message.dtype(), "; use one of ",
                          Join(kTypeNames));
  }
  const Dims shape(message.shape().begin(), message.shape().end());
  ValidateShape(tensor.name(), shape);
  TensorSpec spec = TensorSpec::Contiguous(static_cast<DType>(message.dtype() - 1), shape);
  if (!message.strides().empty()) {
    spec.strides.assign(message.strides().begin(), message.strides().end());
    ValidateSpec(tensor.name(), spec);
  }
  return spec;
}

Signature SignatureOf(const v1::Call& call) {
  Signature signature;
  signature.op = call.operator_();
  for (const auto& [name, value] : call.attributes()) {
    signature.attributes.emplace(name, AttributeOf(name, value));
  }
  for (const v1::Tensor& input : call.inputs()) {
    if (!signature.inputs.emplace(input.name(), SpecOf(input)).second) {
      throw InvalidArgument(input.name(), "is given twice; pass each input once");
    }
  }
  for (const v1::Tensor& output : call.outputs()) signature.outputs.push_back(output.name());
  return signature;
}

v1::Tensor ToMessage(const std::string& name, const TensorSpec& spec) {
  v1::Tensor tensor;
  tensor.set_name(name);
  v1::TensorSpec& message = *tensor.mutable_spec();
  message.set_dtype(static_cast<v1::DataType>(static_cast<int>(spec.dtype) + 1));
  message.mutable_shape()->Add(spec.shape.begin(), spec.shape.end());
  message.mutable_strides()->Add(spec.strides.begin(), spec.strides.end());
  return tensor;
}

v1::Call ToMessage(const Signature& signature) {
  v1::Call call;
  call.set_operator_(signature.op);
  for (const auto& [name, value] : signature.attributes) {
    std::visit(AttributeWriter{&(*call.mutable_attributes())[name]}, value);
  }
  for (const auto& [name, spec] : signature.inputs) *call.add_inputs() = ToMessage(name, spec);
  for (const std::string& name : signature.outputs) call.add_outputs()->set_name(name);
  return call;
}

v1::Status ToMessage(const Error& error) {
  v1::Status status;
  status.set_code(static_cast<int>(error.code()));
  status.set_message(error.what());
  if (!error.field().empty()) {
    v1::BadRequest request;
    v1::BadRequest::FieldViolation& violation = *request.add_field_violations();
    violation.set_field(error.field());
    violation.set_description(error.what());
    v1::Status::Detail& detail = *status.add_details();
    detail.set_type_url(kBadRequestType);
    detail.set_value(request.SerializeAsString());
  }
  return status;
}

Error ErrorOf(const v1::Status& status) {
  v1::BadRequest request;
  for (const v1::Status::Detail& detail : status.details()) {
    if (detail.type_url() == kBadRequestType) std::ignore = request.ParseFromString(detail.value());
  }
  return {static_cast<Code>(status.code()), status.message(),
          request.field_violations().empty() ? "" : request.field_violations(0).field()};
}

}  // namespace outboard
