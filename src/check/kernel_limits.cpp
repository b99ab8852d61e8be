#include "check/kernel_limits.h"

#include <algorithm>

#include "base/words.h"
#include "check/kernel_history.h"
#include "launch/reply.h"

namespace torchpulse::check {
namespace {

std::string result_field(const Json& arguments, const char* field) {
  return text_at(arguments.value("result", Json()), field);
}

std::vector<int64_t> shape_of(const Json& arguments, const char* name) {
  const Json tensor = arguments.value(name, Json());
  return tensor.is_object() ? tensor.value("shape", std::vector<int64_t>()) : std::vector<int64_t>();
}

// For a limit on a type: only the operator that brings it in is to blame, not all that follow.
bool introduces(const Json& arguments, const char* field, std::string_view values) {
  const auto has_it = [&](const Json& value) {
    return has_word(values, text_at(value, field)) && !value.contains("on_cpu");
  };
  const auto has_or_holds_it = [&](const Json& value) {
    return has_it(value) || (value.is_array() && std::any_of(value.begin(), value.end(), has_it));
  };
  return has_word(values, result_field(arguments, field)) &&
         std::count_if(arguments.begin(), arguments.end(), has_or_holds_it) == 1;
}

bool pools_unevenly(const Json& arguments) {
  const auto in = shape_of(arguments, "self"), out = shape_of(arguments, "result");
  if (in.size() < 2 || out.size() != in.size()) return false;
  const auto divides = [](const std::vector<int64_t>& small, const std::vector<int64_t>& large) {
    return std::equal(small.end() - 2, small.end(), large.end() - 2,
                      [](int64_t part, int64_t whole) { return part == 0 || whole % part == 0; });
  };
  return !divides(out, in) && !divides(in, out);
}

bool is_integral(const Json& arguments) { return result_field(arguments, "dtype").find("int") != std::string::npos; }
bool takes_int64(const Json& arguments) { return text_at(arguments.value("self", Json()), "dtype") == "int64"; }
bool takes_complex(const Json& arguments) {
  return result_field(arguments, "dtype").starts_with("complex") ||
         text_at(arguments.value("self", Json()), "dtype").starts_with("complex");
}
bool is_set(const Json& arguments, const char* name) { return arguments.value(name, Json()) == true; }
bool has_sparse_gradient(const Json& arguments) { return is_set(arguments, "sparse_grad"); }
bool must_be_deterministic(const Json& arguments) { return is_set(arguments, "must_be_deterministic"); }
bool accumulates_other_type(const Json& arguments) {
  return is_set(arguments, "accumulate") && !has_word("float32 int32 bool", result_field(arguments, "dtype"));
}
bool accumulates_deterministically(const Json& arguments) {
  return is_set(arguments, "accumulate") && must_be_deterministic(arguments) &&
         result_field(arguments, "dtype").find("float") != std::string::npos;
}
bool truncates_half(const Json& arguments) {
  return text_at(arguments, "rounding_mode") == "trunc" && result_field(arguments, "dtype") == "float16";
}
bool finds_int64_extreme(const Json& arguments) {
  return takes_int64(arguments) && has_word("amin amax", text_at(arguments, "reduce"));
}
bool pads_with_border(const Json& arguments) { return number_at(arguments, "padding_mode") == 1; }
bool samples_nearest(const Json& arguments) { return number_at(arguments, "interpolation_mode") == 1; }
bool samples_bicubic(const Json& arguments) { return number_at(arguments, "interpolation_mode") == 2; }
bool reduces_by_mean(const Json& arguments) { return text_at(arguments, "reduce") == "mean"; }
bool is_3d(const Json& arguments) { return shape_of(arguments, "weight").size() == 5; }
bool is_transposed_3d(const Json& arguments) { return is_3d(arguments) && arguments.value("transposed", false); }
bool is_half_transposed_3d(const Json& arguments) {
  return is_transposed_3d(arguments) && result_field(arguments, "dtype").ends_with("float16");
}
bool brings_bfloat16(const Json& arguments) { return introduces(arguments, "dtype", "bfloat16"); }
bool brings_complex(const Json& arguments) { return introduces(arguments, "dtype", "complex32 complex64"); }
bool brings_float8_e4m3(const Json& arguments) { return introduces(arguments, "dtype", "float8_e4m3fn"); }
bool brings_float8_e8m0(const Json& arguments) { return introduces(arguments, "dtype", "float8_e8m0fnu"); }
bool brings_other_float8(const Json& arguments) {
  return introduces(arguments, "dtype", "float8_e5m2 float8_e5m2fnuz float8_e4m3fnuz");
}
bool brings_sparse(const Json& arguments) { return introduces(arguments, "layout", "sparse_coo"); }
bool brings_compressed(const Json& arguments) {
  return introduces(arguments, "layout", "sparse_csr sparse_csc sparse_bsr sparse_bsc");
}

constexpr Release kAlways = {};
constexpr const char* kUseFloat = "Convert the inputs with .float().";
constexpr const char* kUseCpu = "Do this part on the CPU.";
constexpr const char* kUseReal = "Apply it to torch.view_as_real() of the tensor.";
constexpr const char* kUseWider = "Convert it to bfloat16 or float32 on the CPU, before it moves.";
constexpr const char* kUseWarnings = "Pass warn_only=True to torch.use_deterministic_algorithms.";

// The releases are those whose build for macOS holds the kernel's error message. Where several limits share a message,
// they come from that build's headers and code.
constexpr KernelLimit kLimits[] = {
    {"_adaptive_avg_pool2d", kAlways, Release{2, 16}, "Adaptive pool MPS: input sizes must be divisible",
     pools_unevenly, "an input size that is no multiple of the output size",
     "Choose sizes that divide evenly, or use F.interpolate with mode=\"bilinear\"."},
    {"grid_sampler_2d", kAlways, Release{2, 11}, "MPS: Unsupported Border padding mode", pads_with_border,
     "padding_mode=\"border\"", "Clamp the grid and use padding_mode=\"zeros\"."},
    {"grid_sampler_2d", kAlways, Release{2, 11}, "MPS: Unsupported Bicubic interpolation", samples_bicubic,
     "mode=\"bicubic\"", "Use mode=\"bilinear\"."},
    {"grid_sampler_3d", Release{2, 9}, Release{2, 13}, ": Unsupported Nearest interpolation", samples_nearest,
     "mode=\"nearest\"", "Use mode=\"bilinear\"."},
    {"convolution", kAlways, std::nullopt, "Convolution is supported only for Floating types", is_integral,
     "integer tensors", kUseFloat},
    {"convolution", kAlways, Release{2, 8}, "ConvTranspose 3D is not supported on MPS", is_transposed_3d,
     "a transposed convolution in 3D", kUseCpu},
    {"convolution", kAlways, Release{2, 3}, "Conv3D is not supported on MPS", is_3d, "a convolution in 3D", kUseCpu},
    {"convolution", Release{2, 8}, std::nullopt, "ConvTranspose 3D with BF16 or FP16 types", is_half_transposed_3d,
     "a transposed 3D convolution in 16 bits", kUseFloat},
    {"mm bmm", kAlways, Release{2, 7}, "does not support mm for non-float inputs", is_integral, "integer tensors",
     kUseFloat},
    {"addmm", kAlways, Release{2, 9}, "does not support addmm for non-float input", is_integral, "integer tensors",
     kUseFloat},
    {"addbmm baddbmm", kAlways, Release{2, 11}, "addbmm or baddbmm for non-float inputs", is_integral,
     "integer tensors", kUseFloat},
    {"addr", kAlways, Release{2, 16}, "does not support addr for non-float input", is_integral, "integer tensors",
     kUseFloat},
    {"atan2 dot", kAlways, Release{2, 7}, "atan2 op with int64 input", takes_int64, "int64 tensors", kUseFloat},
    {"sigmoid log1p", kAlways, Release{2, 8}, "sigmoid op with int64 input", takes_int64, "int64 tensors", kUseFloat},
    {"div", kAlways, Release{2, 8}, "trunc_divide op with float16 input", truncates_half,
     "rounding_mode=\"trunc\" in float16", kUseFloat},
    {"index_reduce", Release{2, 12}, std::nullopt, "index_reduce for MPS does not support torch.long", takes_int64,
     "int64 tensors", "Convert the inputs with .int() or .float()."},
    {"scatter_reduce", Release{2, 6}, Release{2, 13}, "Scatter reduce mean mode not yet supported", reduces_by_mean,
     "reduce=\"mean\"", "Use reduce=\"sum\" and divide by the counts."},
    {"scatter_reduce", Release{2, 6}, Release{2, 13}, "not supported for torch.int64", finds_int64_extreme,
     "\"amin\" and \"amax\" of int64 tensors", kUseFloat},
    {"gather", kAlways, Release{2, 13}, "sparse_grad not supported in MPS yet", has_sparse_gradient, "sparse_grad=True",
     "Leave it out."},
    {"index_put _index_put_impl", kAlways, Release{2, 8}, "Unsupported data type for accumulate case",
     accumulates_other_type, "accumulating in types other than float32 and int32", kUseFloat},
    {"index_put _index_put_impl", Release{2, 13}, std::nullopt, "index_put_with_accumulate_mps",
     accumulates_deterministically, "torch.use_deterministic_algorithms(True)", kUseWarnings},
    {"embedding_dense_backward", Release{2, 15}, std::nullopt, "embedding_dense_backward_mps", must_be_deterministic,
     "torch.use_deterministic_algorithms(True)", kUseWarnings},
    {"linalg_lu_factor_ex", Release{2, 7}, Release{2, 15}, "lu_factor(): MPS doesn't support complex types",
     takes_complex, "complex tensors", kUseCpu},
    {"linalg_inv_ex", Release{2, 3}, std::nullopt, "linalg_inv: not supported for complex types", takes_complex,
     "complex tensors", kUseCpu},
    {"gather scatter scatter_add", Release{2, 3}, Release{2, 12}, "gather(): Yet not supported for complex",
     takes_complex, "complex tensors", kUseReal},
    {"repeat", Release{2, 3}, Release{2, 12}, "repeat(): Not supported for complex yet", takes_complex,
     "complex tensors", kUseReal},
    {"cumsum cumprod", Release{2, 3}, Release{2, 12}, "cumulative ops are not yet supported for complex", takes_complex,
     "complex tensors", kUseCpu},
    {"linalg_vector_norm norm", Release{2, 3}, Release{2, 12}, "norm ops are not supported for complex yet",
     takes_complex, "complex tensors", "Take .abs() first."},
    {"", kAlways, Release{2, 3}, "Complex types are unsupported on MPS", brings_complex, "complex tensors", kUseCpu},
    {"", kAlways, Release{2, 3}, "BFloat16 is not supported on MPS", brings_bfloat16, "bfloat16",
     "Use float16 or float32."},
    {"", kAlways, Release{2, 15}, " to the MPS backend but it does not have support for that dtype.",
     brings_float8_e4m3, "float8_e4m3fn", kUseWider},
    {"", kAlways, Release{2, 16}, " to the MPS backend but it does not have support for that dtype.",
     brings_float8_e8m0, "float8_e8m0fnu", kUseWider},
    {"", kAlways, std::nullopt, " to the MPS backend but it does not have support for that dtype.", brings_other_float8,
     "this kind of float8", kUseWider},
    {"", kAlways, Release{2, 9}, "", brings_sparse, "sparse tensors",
     "Use dense tensors, and sparse=False in embeddings."},
    {"", kAlways, std::nullopt, "", brings_compressed, "compressed sparse tensors",
     "Use dense tensors, or keep it on the CPU."},
};

}  // namespace

const KernelLimit* broken_limit(std::string_view overload, const Json& arguments, Release installed) {
  for (const KernelLimit& limit : kLimits) {
    if (installed < limit.since || (limit.lifted && installed >= *limit.lifted)) continue;
    if ((limit.stems.empty() || has_word(limit.stems, operator_stem(overload))) && limit.rejects(arguments)) {
      return &limit;
    }
  }
  return nullptr;
}

}  // namespace torchpulse::check
