#include "check/kernel_history.h"

#include <map>

#include "base/words.h"

namespace torchpulse::check {
namespace {

struct Arrivals {
  Release release;
  std::string_view stems;
};

// The operators for which KernelTable finds a kernel in one release, and none in the release before.
constexpr Arrivals kArrivals[] = {
    {{2, 2},
     "_efficientzerotensor _unsafe_index _weight_norm_interface _weight_norm_interface_backward bucketize digamma "
     "lgamma mish nextafter polygamma searchsorted sgn softshrink softshrink_backward"},
    {{2, 3},
     "_fft_c2c _fft_c2r _fft_r2c _scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_backward "
     "complex conj_physical std_mean upsample_linear1d upsample_linear1d_backward var_mean"},
    {{2, 4}, "_foreach _weight_int4pack_mm _weight_int8pack_mm dense_dim isin sparse_dim"},
    {{2, 5},
     "__ilshift__ __irshift__ __lshift__ __rshift__ _convert_weight_to_int4pack _fused_adam _fused_adamw _fused_sgd "
     "bitwise_left_shift bitwise_right_shift"},
    {{2, 6},
     "i0 im2col isneginf isposinf scatter_reduce special_i1 tril_indices triu_indices unfold_backward "
     "upsample_bicubic2d upsample_bicubic2d_backward"},
    {{2, 7},
     "_linalg_det _linalg_slogdet _linalg_solve_ex _upsample_bilinear2d_aa angle cholesky linalg_cholesky_ex "
     "linalg_lu_factor_ex lu_unpack round sinc special_entr special_spherical_bessel_j0 special_xlog1py special_zeta"},
    {{2, 8},
     "_amp_foreach_non_finite_check_and_unscale _amp_update_scale _cummax_helper _cummin_helper _upsample_bicubic2d_aa "
     "_upsample_nearest_exact3d _upsample_nearest_exact3d_backward col2im erfc hardshrink hardshrink_backward "
     "index_copy isin nanmedian rsub special_bessel_j0 special_bessel_j1 special_bessel_y0 special_bessel_y1 "
     "special_chebyshev_polynomial_t special_chebyshev_polynomial_u special_chebyshev_polynomial_v "
     "special_chebyshev_polynomial_w special_hermite_polynomial_h special_hermite_polynomial_he special_i0e "
     "special_i1e special_modified_bessel_i0 special_modified_bessel_i1 special_modified_bessel_k0 "
     "special_modified_bessel_k1 special_scaled_modified_bessel_k0 special_scaled_modified_bessel_k1 "
     "upsample_nearest3d upsample_nearest3d_backward upsample_trilinear3d upsample_trilinear3d_backward"},
    {{2, 9},
     "_logcumsumexp _to_sparse avg_pool3d avg_pool3d_backward grid_sampler_3d igamma igammac kthvalue "
     "max_pool3d_with_indices max_pool3d_with_indices_backward max_unpool2d max_unpool3d native_dropout "
     "native_dropout_backward special_shifted_chebyshev_polynomial_t special_shifted_chebyshev_polynomial_u "
     "special_shifted_chebyshev_polynomial_v special_shifted_chebyshev_polynomial_w"},
    {{2, 10},
     "_embedding_bag _embedding_bag_backward _embedding_bag_dense_backward _embedding_bag_forward_only "
     "_embedding_bag_per_sample_weights_backward linalg_householder_product linalg_lu unique_dim"},
    {{2, 11}, "_unique cauchy cholesky_inverse gcd geometric log_normal special_erfcx vdot"},
    {{2, 12},
     "_cholesky_solve_helper _standard_gamma _standard_gamma_grad index_reduce linalg_qr mvlgamma nonzero_static"},
    {{2, 13},
     "_assert_async _cdist_backward _dirichlet_grad _sample_dirichlet grid_sampler_2d_backward "
     "grid_sampler_3d_backward lcm native_group_norm_backward"},
    {{2, 14},
     "_compute_linear_combination _ctc_loss _ctc_loss_backward _linalg_eigh _linalg_svd "
     "_upsample_bicubic2d_aa_backward _upsample_bilinear2d_aa_backward binomial geqrf linalg_lstsq linalg_lu_solve "
     "linalg_matrix_exp poisson"},
    {{2, 15}, "_int_mm _scaled_mm_v2 frexp heaviside logspace put special_laguerre_polynomial_l take"},
    {{2, 16},
     "_adaptive_avg_pool3d _adaptive_avg_pool3d_backward _fused_sdp_choice _linalg_eigvals adaptive_avg_pool3d "
     "adaptive_avg_pool3d_backward linalg_eig linalg_eigvals logit segment_reduce special_airy_ai "
     "special_legendre_polynomial_p"},
};

}  // namespace

std::string_view operator_stem(std::string_view overload) {
  std::string_view stem = overload.substr(0, overload.find('.'));
  if (stem.starts_with("_foreach_")) return "_foreach";
  if (stem.ends_with('_') && !stem.starts_with("__")) stem.remove_suffix(1);
  return stem;
}

std::optional<Release> kernel_arrival(std::string_view overload, Release installed) {
  for (const Arrivals& arrivals : kArrivals) {
    if (arrivals.release > installed && has_word(arrivals.stems, operator_stem(overload))) return arrivals.release;
  }
  return std::nullopt;
}

bool runs_regardless(std::string_view overload, Release installed) {
  const std::string_view stem = operator_stem(overload);
  const bool cpu_variant =
      stem.starts_with("mkldnn_") || stem.starts_with("_scaled_dot_product_") ||
      has_word("_fused_sdp_choice _native_multi_head_attention _transformer_encoder_layer_fwd", stem);
  return cpu_variant || stem.starts_with("native_group_norm") || (stem == "var_mean" && installed < Release{2, 3});
}

bool always_falls_back(std::string_view overload, std::string_view call, Release installed) {
  const std::string_view stem = operator_stem(overload);
  // The fallback sits one level higher, at linalg_svd, and these functions pass it by.
  if (stem == "_linalg_svd") {
    return !has_word("linalg_svdvals linalg_matrix_rank linalg_matrix_norm linalg_norm linalg_cond norm", call);
  }
  if (stem == "sgn") return installed < Release{2, 2};
  return has_word(
      "embedding_renorm im2col col2im upsample_nearest3d upsample_nearest3d_backward bitwise_left_shift "
      "bitwise_right_shift",
      stem);
}

std::string operator_behind(const std::string& overload) {
  static const std::map<std::string_view, const char*> behind = {{"cholesky_solve", "_cholesky_solve_helper"},
                                                                 {"complex", "complex.out"},
                                                                 {"cummax", "_cummax_helper"},
                                                                 {"cummin", "_cummin_helper"},
                                                                 {"frexp", "frexp.Tensor_out"},
                                                                 {"kthvalue", "kthvalue.values"},
                                                                 {"linalg_lstsq", "linalg_lstsq.out"},
                                                                 {"linalg_pinv", "_linalg_svd"},
                                                                 {"logcumsumexp", "_logcumsumexp"},
                                                                 {"logspace", "logspace.out"},
                                                                 {"mode", "mode"},
                                                                 {"mvlgamma", "lgamma"},
                                                                 {"nanmedian", "nanmedian.dim_values"},
                                                                 {"special_xlog1py", "special_xlog1py"},
                                                                 {"special_zeta", "special_zeta"}};
  const auto found = behind.find(operator_stem(overload));
  return found != behind.end() ? found->second : overload;
}

}  // namespace torchpulse::check
