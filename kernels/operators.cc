#include "kernels/operators.h"

#include <algorithm>

#include "kernels/ops/adaptive_avg_pool2d/adaptive_avg_pool2d.h"
#include "kernels/ops/adjust_hsv_in_yiq/adjust_hsv_in_yiq.h"
#include "kernels/ops/bias_act/bias_act.h"
#include "kernels/ops/copy/copy.h"
#include "kernels/ops/correlation/correlation.h"
#include "kernels/ops/deform_conv2d/deform_conv2d.h"
#include "kernels/ops/deformable_psroi_pooling/curvature.h"
#include "kernels/ops/deformable_psroi_pooling/deformable_psroi_pooling.h"
#include "kernels/ops/filtered_lrelu/filtered_lrelu.h"
#include "kernels/ops/filtered_snake/filtered_snake.h"
#include "kernels/ops/gather_tree/gather_tree.h"
#include "kernels/ops/modulated_conv2d/modulated_conv2d.h"
#include "kernels/ops/ms_deform_attn/ms_deform_attn.h"
#include "kernels/ops/resample/curvature.h"
#include "kernels/ops/resample/resample.h"
#include "kernels/ops/resampled_conv/resampled_conv.h"
#include "kernels/ops/upfirdn2d/upfirdn2d.h"
#include "kernels/user_ops/registry.h"

namespace outboard {
namespace {

template <class... Ops>
std::vector<Operator> ListOf() {
  return {OperatorOf<Ops>()...};
}

// The only registration: dispatch, metrics and the conformance suite walk this list.
std::vector<Operator>& Registered() {
  static std::vector<Operator> operators = ListOf<                                      //
      BiasAct, BiasActGrad, BiasActGrad2,                                               //
      Upfirdn2d, Upfirdn2dGrad,                                                         //
      FilteredLrelu, FilteredLreluGrad, FilteredLreluGrad2,                             //
      Resample, ResampleGrad, ResampleGrad2, ResampleCurvature,                         //
      UpsampleConv2d, UpsampleConv2dGrad, ConvDownsample2d, ConvDownsample2dGrad,       //
      Conv2dResample, Conv2dResampleGrad,                                               //
      ModulatedConv2d, ModulatedConv2dGrad, ModulatedConv2dGrad2,                       //
      ModulatedConv2dCurvature,                                                         //
      MsDeformAttn, MsDeformAttnGrad,                                                   //
      AdaptiveAvgPool2d, AdaptiveAvgPool2dGrad,                                         //
      DeformablePsroiPooling, DeformablePsroiPoolingGrad, DeformablePsroiPoolingGrad2,  //
      DeformablePsroiPoolingCurvature,                                                  //
      FilteredSnake, FilteredSnakeGrad, SpatialCorrelation, SpatialCorrelationGrad,     //
      DeformConv2d, DeformConv2dGrad,                                                   //
      AdjustHsvInYiq, AdjustHsvInYiqGrad,                                               //
      GatherTree,                                                                       //
      CopyOperator>();
  return operators;
}

}  // namespace

std::span<const Operator> AllOperators() { return Registered(); }

void AddOperator(Operator op) { Registered().push_back(std::move(op)); }

Plan MakePlan(const Signature& signature, Backend backend) {
  const auto built_in = std::ranges::find(AllOperators(), signature.op, &Operator::name);
  if (built_in != AllOperators().end()) return {*built_in, signature, backend};
  if (const Operator* op = user_ops::FindOperator(signature.op)) return {*op, signature, backend};
  Names names = user_ops::PublishedNames();
  for (const Operator& op : AllOperators()) names.emplace_back(op.name);
  throw InvalidArgument("operator", "'", Printable(signature.op), "' is unknown; use one of ",
                        Join(names));
}

}  // namespace outboard
