// All passes on real exports, so that the sanitizers see the planner at work.
#include <gmock/gmock.h>

#include <fstream>
#include <regex>

#include "io/file.h"
#include "pipeline/pipeline.h"
#include "profile/parse.h"
#include "support/models.h"
#include "target/catalog.h"

namespace onnxfit {
namespace {

Profile profile_beside(std::filesystem::path model) {
  const std::string json = read_all(FileBytes(model.replace_extension(".json")));
  const auto end = [&](const std::string& name) {
    std::smatch found;
    std::regex_search(json, found, std::regex("\"" + name + "\": \"([^\"]*)"));
    return std::vector{found.str(1)};
  };
  return parse_profile({end("min"), end("opt"), end("max")});
}

struct Job {
  const char* model;
  const char* target;
  bool converts = false;
};

class Planner : public testing::TestWithParam<Job> {};

TEST_P(Planner, HalvesThePeak) {
  const Job& job = GetParam();
  const Profile profile = profile_beside(job.model);
  Limits limits{find_target(job.target)};
  ModelFile source = load_model(job.model);
  limits.memory = run_inspect(source, profile, limits).inspection.peak_bytes / (job.converts ? 4 : 2);

  FitOptions options{.debugging = {.check_facts = true}};
  if (job.converts) options.precision.emplace();
  const TemporaryFolder folder;
  const FitResult result = run_fit(std::move(source), folder / "fitted.onnx", profile, limits, options);
  EXPECT_TRUE(result.after.fits);
  EXPECT_LE(result.after.peak_bytes, *limits.memory);
  EXPECT_FALSE(result.rewrites.empty());
}

INSTANTIATE_TEST_SUITE_P(Exports, Planner,
                         testing::Values(Job{"examples/diffusion.onnx", "portable"},
                                         Job{"examples/diffusion.onnx", "ort-cuda", true},
                                         Job{"examples/netvlad.onnx", "tensorrt-8.5"},
                                         Job{"examples/tryon.onnx", "tensorrt"},
                                         Job{"examples/volume.onnx", "ort-cpu"},
                                         Job{"tests/fixtures/causal_gqa.onnx", "portable", true},
                                         Job{"tests/fixtures/dual_softmax.onnx", "ort-cpu"},
                                         Job{"tests/fixtures/flow_correlation.onnx", "portable"},
                                         Job{"tests/fixtures/grid_relpos.onnx", "ort-cuda"},
                                         Job{"tests/fixtures/point_knn.onnx", "portable"},
                                         Job{"tests/fixtures/volume_unet.onnx", "portable"}),
                         [](const auto& info) {
                           return std::filesystem::path(info.param.model).stem().string() +
                                  std::to_string(info.index);
                         });

}  // namespace
}  // namespace onnxfit
