#include <gmock/gmock.h>

#include <csignal>

#include "base/error.h"
#include "check/judge.h"
#include "check/kernel_history.h"
#include "check/kernel_limits.h"
#include "present/terminal/screens.h"

namespace torchpulse::check {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const KernelTable kSmallTable(R"(
# - func: commented(Tensor self) -> Tensor
- func: shared(Tensor self) -> Tensor
  dispatch:
    CPU, CUDA, MPS: shared  # a remark
- func: sparse_only(Tensor self) -> Tensor
  dispatch:
    CPU: dense
    # MPS: one day
    SparseCPU, SparseMPS: sparse
- func: _indices(Tensor self) -> Tensor
  dispatch:
    SparseCPU, SparseMPS: indices
- func: composite(Tensor self) -> Tensor
  variants: function
- func: generic(Tensor self) -> Tensor
  dispatch:
    CompositeExplicitAutogradNonFunctional: generic
- func: linalg_qr(Tensor A, str mode='reduced') -> (Tensor Q, Tensor R)
  structured_delegate: linalg_qr.out
- func: linalg_qr.out(Tensor A, *, Tensor(a!) Q) -> Tensor(a!)
  dispatch:
    CPU, CUDA: linalg_qr_out
- func: add.Tensor(Tensor self, Tensor other) -> Tensor
  structured_delegate: add.out
  dispatch:
    SparseCPU: add_sparse
- func: add.out(Tensor self, Tensor other, *, Tensor(a!) out) -> Tensor(a!)
  ufunc_inner_loop:
    Generic: add (AllAndComplex)
  dispatch:
    MPS: add_out_mps
- func: _linalg_svd(Tensor A) -> Tensor
  dispatch:
    CPU: svd
)");

TEST(KernelTable, JudgesEachKindOfEntry) {
  for (const char* runs : {"shared", "_indices", "composite", "generic", "add.Tensor", "commented", "unknown"}) {
    EXPECT_EQ(kSmallTable.missing_kernel(runs), std::nullopt) << runs;
  }
  EXPECT_EQ(kSmallTable.missing_kernel("sparse_only"), "sparse_only");
  EXPECT_EQ(kSmallTable.missing_kernel("linalg_qr"), "linalg_qr.out");
  EXPECT_THROW(KernelTable::of_installation("/no/such/torchgen"), Error);
}

TEST(KernelHistory, GivesTheFirstLaterRelease) {
  EXPECT_EQ(kernel_arrival("_fused_adam_", {2, 4}), (Release{2, 5}));
  EXPECT_EQ(kernel_arrival("isin.Tensor_Scalar", {2, 4}), (Release{2, 8}));
  EXPECT_EQ(kernel_arrival("_foreach_add_.List", {2, 1}), (Release{2, 4}));
  EXPECT_EQ(kernel_arrival("adaptive_max_pool3d.out", {2, 1}), std::nullopt);
}

TEST(KernelLimits, HoldOnlyForTheirArgumentsAndReleases) {
  const auto pool = [](int in, int out) {
    return Json{{"self", {{"shape", {1, 3, in, in}}}}, {"result", {{"shape", {1, 3, out, out}}}}};
  };
  EXPECT_TRUE(broken_limit("_adaptive_avg_pool2d", pool(10, 7), {2, 15}));
  EXPECT_FALSE(broken_limit("_adaptive_avg_pool2d", pool(10, 7), {2, 16}));
  EXPECT_FALSE(broken_limit("_adaptive_avg_pool2d", pool(14, 7), {2, 10}));
  EXPECT_FALSE(broken_limit("_adaptive_avg_pool2d", pool(1, 7), {2, 10}));
  const Json half = {{"dtype", "bfloat16"}}, full = {{"dtype", "float32"}};
  EXPECT_TRUE(broken_limit("_to_copy", {{"self", full}, {"result", half}}, {2, 2}));
  EXPECT_FALSE(broken_limit("cat", {{"tensors", Json::array({half})}, {"result", half}}, {2, 2}));
}

Trace trace_of(std::vector<Json> facts, const char* fallback = "0") {
  facts.push_back({{"kind", "torch"}, {"version", "2.10.0"}, {"fallback", fallback}});
  return {.facts = facts};
}

Json fact_at(int line, Json fact) {
  fact.update({{"file", "/elsewhere/train.py"}, {"line", line}});
  return fact;
}

Json op_at(int line, const char* op, bool on_gpu = true, const char* call = "") {
  return fact_at(line, {{"kind", "op"}, {"op", op}, {"on_gpu", on_gpu}, {"call", call}});
}

Json cuda_at(int line, const char* effect, const char* source = "") {
  return fact_at(line, {{"kind", "cuda"}, {"call", "torch.cuda.x"}, {"effect", effect}, {"source", source}});
}

std::vector<std::string> outline(const CheckResult& result) {
  std::vector<std::string> lines;
  for (const Problem& problem : result.problems) {
    lines.push_back(std::to_string(std::get<2>(line_key(problem.location))) + ' ' + problem.id +
                    (problem.fails ? "!" : ""));
  }
  return lines;
}

std::vector<std::string> judged(const Trace& trace, const Trace* with_cuda = nullptr) {
  return outline(judge_for_mps(trace, with_cuda, kSmallTable));
}

TEST(Check, AFallbackTurnsAFailureIntoAWarning) {
  const std::vector<Json> ops = {op_at(9, "aten::linalg_qr"), op_at(9, "aten::linalg_qr"),
                                 op_at(2, "aten::linalg_qr", false), op_at(4, "aten::_linalg_svd", true, "linalg_svd"),
                                 op_at(5, "aten::_linalg_svd", true, "linalg_svdvals")};
  EXPECT_THAT(judged(trace_of(ops)), ElementsAre("4 missing-kernel", "5 missing-kernel!", "9 missing-kernel!"));
  EXPECT_TRUE(judge_for_mps(trace_of(ops, "1"), nullptr, kSmallTable).ready());
}

TEST(Check, BlamesAChoiceOfDeviceOnlyIfTheAnswerMovesWork) {
  const Trace cpu_only = trace_of({cuda_at(1, "asks", "if torch.cuda.is_available():"),
                                   cuda_at(3, "asks", "d = 'cuda' if torch.cuda.is_available() else 'cpu'"),
                                   op_at(7, "aten::shared", false)});
  const Trace moved = trace_of({cuda_at(5, "places"), cuda_at(6, "raises"), op_at(7, "aten::linalg_qr")});
  ASSERT_TRUE(may_choose_cuda_or_cpu(cpu_only));
  EXPECT_THAT(judged(cpu_only, &moved), ElementsAre("3 cuda-only-call", "7 missing-kernel!"));
  EXPECT_THAT(judged(cpu_only, &cpu_only), IsEmpty());

  Trace asserts = trace_of({cuda_at(2, "asks"), fact_at(2, {{"kind", "error"}})});
  asserts.exit = {.code = 1};
  EXPECT_THAT(judged(asserts, &moved), ElementsAre("2 cuda-only-call!", "7 missing-kernel!"));

  const Trace knows_mps = trace_of({cuda_at(1, "asks"), fact_at(8, {{"kind", "cpu"}}), op_at(7, "aten::shared")});
  EXPECT_THAT(judged(knows_mps, &moved), IsEmpty());
}

TEST(Check, ACrashFailsUnlessWeCutTheTrainingShort) {
  Trace trace = trace_of({op_at(7, "aten::shared")});
  trace.exit = {.signal = SIGSEGV};
  EXPECT_THAT(judged(trace), ElementsAre("0 script-error!"));
  trace.facts.push_back({{"kind", "cut"}});
  EXPECT_THAT(judged(trace), IsEmpty());
  trace.facts.push_back(fact_at(9, {{"kind", "error"}}));
  EXPECT_THAT(judged(trace), ElementsAre("9 script-error"));
  EXPECT_FALSE(judge_for_mps(trace, nullptr, kSmallTable).complete);

  Trace idle = trace_of({});
  idle.exit = {.signal = SIGKILL};
  idle.timed_out = true;
  EXPECT_THROW(judged(idle), Error);
}

TEST(Check, ShowsSourceAsText) {
  const auto result = judge_for_mps(trace_of({cuda_at(3, "places", "x.cuda() # \x1b[2J")}), nullptr, kSmallTable);
  EXPECT_THAT(check_screen(result, {}), HasSubstr("train.py:3  x.cuda() # \\x1b[2J\n  FAIL  "));
}

Json layer_fact(const char* layer, const char* what, double reference, double error) {
  return {{"kind", "layer"},
          {"model", "Net"},
          {"layer", layer},
          {"what", what},
          {"dtype", "float32"},
          {"reference_rms", reference},
          {"reference_max", reference},
          {"error_rms", error},
          {"error_max", error}};
}

TEST(AgainstCpu, PassesRoundingAndNamesTheFirstWrongLayer) {
  Trace trace = trace_of({{{"kind", "device"}, {"type", "mps"}},
                          layer_fact("conv", "output", 1, 1e-6),
                          layer_fact("conv", "gradient of weight", 50, 1e-4),
                          layer_fact("conv", "gradient of bias", 1e-5, 1e-5)});
  EXPECT_TRUE(judge_layers(trace).ready());
  trace.facts.push_back(layer_fact("norm", "output", 1, 0.002));
  trace.facts.push_back(layer_fact("conv", "gradient", 1, 0.5));
  EXPECT_THAT(check_screen(judge_layers(trace), {}), HasSubstr("The first that disagrees is norm."));
}

}  // namespace
}  // namespace torchpulse::check
