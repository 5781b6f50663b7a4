#include "kernels/operators.h"

#include "kernels/bias_act/bias_act.h"
#include "kernels/copy/copy.h"
#include "kernels/filtered_lrelu/filtered_lrelu.h"
#include "kernels/resample/resample.h"
#include "kernels/upfirdn2d/upfirdn2d.h"

namespace outboard {

// The only registration: dispatch, metrics and the conformance suite walk this list.
std::span<const Operator> AllOperators() {
  static constexpr auto kOperators = OperatorList<           //
      BiasAct, BiasActGrad, BiasActGrad2,                    //
      Upfirdn2d, Upfirdn2dGrad,                              //
      FilteredLrelu, FilteredLreluGrad, FilteredLreluGrad2,  //
      Resample, ResampleGrad, ResampleGrad2,                 //
      CopyOperator>();
  return kOperators;
}

Plan MakePlan(const Signature& signature, Backend backend) {
  std::vector<std::string_view> names;
  for (const Operator& op : AllOperators()) names.push_back(op.name);
  return {AllOperators()[IndexOf("operator", signature.op, names)], signature, backend};
}

}  // namespace outboard
