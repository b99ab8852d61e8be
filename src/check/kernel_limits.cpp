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
  const auto has_it = [&](const Json& value) { return has_word(values, text_at(value, field)); };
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
bool takes_complex(const Json& arguments) { return result_field(arguments, "dtype").starts_with("complex"); }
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
bool brings_sparse(const Json& arguments) { return introduces(arguments, "layout", "sparse_coo"); }
bool brings_compressed(const Json& arguments) {
  return introduces(arguments, "layout", "sparse_csr sparse_csc sparse_bsr sparse_bsc");
}

constexpr Release kAlways = {};
constexpr const char* kUseFloat = "Convert the inputs with .float().";
constexpr const char* kUseCpu = "Do this part on the CPU.";

// The releases are those whose build for macOS holds the kernel's error message.
constexpr KernelLimit kLimits[] = {
    {"_adaptive_avg_pool2d", kAlways, Release{2, 16}, pools_unevenly,
     "an input size that is no multiple of the output size",
     "Choose sizes that divide evenly, or use F.interpolate with mode=\"bilinear\"."},
    {"grid_sampler_2d", kAlways, Release{2, 11}, pads_with_border, "padding_mode=\"border\"",
     "Clamp the grid and use padding_mode=\"zeros\"."},
    {"grid_sampler_2d", kAlways, Release{2, 11}, samples_bicubic, "mode=\"bicubic\"", "Use mode=\"bilinear\"."},
    {"grid_sampler_3d", {2, 9}, Release{2, 13}, samples_nearest, "mode=\"nearest\"", "Use mode=\"bilinear\"."},
    {"convolution", kAlways, std::nullopt, is_integral, "integer tensors", kUseFloat},
    {"convolution", kAlways, Release{2, 8}, is_transposed_3d, "a transposed convolution in 3D", kUseCpu},
    {"convolution", kAlways, Release{2, 3}, is_3d, "a convolution in 3D", kUseCpu},
    {"convolution", {2, 8}, std::nullopt, is_half_transposed_3d, "a transposed 3D convolution in 16 bits", kUseFloat},
    {"mm bmm", kAlways, Release{2, 7}, is_integral, "integer tensors", kUseFloat},
    {"addmm", kAlways, Release{2, 9}, is_integral, "integer tensors", kUseFloat},
    {"addbmm baddbmm", kAlways, Release{2, 11}, is_integral, "integer tensors", kUseFloat},
    {"addr", kAlways, Release{2, 16}, is_integral, "integer tensors", kUseFloat},
    {"atan2 dot", kAlways, Release{2, 7}, takes_int64, "int64 tensors", kUseFloat},
    {"sigmoid log1p", kAlways, Release{2, 8}, takes_int64, "int64 tensors", kUseFloat},
    {"index_reduce",
     {2, 12},
     std::nullopt,
     takes_int64,
     "int64 tensors",
     "Convert the inputs with .int() or .float()."},
    {"scatter_reduce",
     {2, 6},
     Release{2, 13},
     reduces_by_mean,
     "reduce=\"mean\"",
     "Use reduce=\"sum\" and divide by the counts."},
    {"linalg_lu_factor_ex", {2, 7}, Release{2, 15}, takes_complex, "complex tensors", kUseCpu},
    {"", kAlways, Release{2, 3}, brings_bfloat16, "bfloat16", "Use float16 or float32."},
    {"", kAlways, Release{2, 9}, brings_sparse, "sparse tensors", "Use dense tensors, and sparse=False in embeddings."},
    {"", kAlways, std::nullopt, brings_compressed, "compressed sparse tensors",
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
