#include "server/rpc/operator_names.h"

#include <algorithm>

#include "kernels/user_ops/registry.h"
#include "kernels/user_ops/user_operator.h"

namespace outboard::server {
namespace {

// The first release refused these names to users' operators, so to all callers they are its own.
constexpr auto kAlwaysBuiltIn = NameList(
    "adaptive_avg_pool2d", "adaptive_avg_pool2d_grad", "adjust_hsv_in_yiq",
    "adjust_hsv_in_yiq_grad", "bias_act", "bias_act_grad", "bias_act_grad2", "conv_downsample_2d",
    "conv_downsample_2d_grad", "copy", "deformable_psroi_pooling", "deformable_psroi_pooling_grad",
    "deformable_psroi_pooling_grad2", "filtered_lrelu", "filtered_lrelu_grad",
    "filtered_lrelu_grad2", "gather_tree", "resample", "resample_grad", "resample_grad2",
    "upfirdn2d", "upfirdn2d_grad", "upsample_conv_2d", "upsample_conv_2d_grad");

}  // namespace

std::string NameMeant(const std::string& name, bool prefer_built_in) {
  if (prefer_built_in || std::ranges::count(kAlwaysBuiltIn, name) > 0) return name;
  return user_ops::IsInAFolder(name) ? user_ops::NameInCalls(name) : name;
}

}  // namespace outboard::server
