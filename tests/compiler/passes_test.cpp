// Text in, text out: each case in passes/*.txt has a graph in ONNX's syntax, and the graph after one pass.
// With ONNXFIT_UPDATE_TESTS set, the files are written anew.
#include <gmock/gmock.h>

#include <fstream>
#include <sstream>

#include "driver/fit.h"
#include "io/file.h"
#include "profile/parse.h"
#include "support/models.h"
#include "target/catalog.h"

namespace onnxfit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStart = "=== ";
constexpr std::string_view kMiddle = "---\n";

// `words` are a pass, then any of opset=, target=, min=, max=, elements=, stop=, fp16 and kernels.
std::string graph_after(const std::string& words, const std::string& graph) {
  std::istringstream stream(words);
  std::string pass;
  stream >> pass;
  std::map<std::string, std::string> options = {{"opset", "18"}, {"target", "portable"}};
  for (std::string word; stream >> word;)
    options[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);

  std::string dumped;
  FitSettings settings{.limits = {find_target(options["target"])}, .kernels = options.contains("kernels")};
  if (options.contains("max"))
    settings.profile = parse_profile({.min = {options["min"]}, .max = {options["max"]}});
  if (options.contains("elements")) settings.limits.max_elements = parse_count(options["elements"]);
  if (options.contains("fp16")) settings.precision.emplace();
  settings.debugging = {
      {pass}, [&](const std::string& text) { dumped = text.substr(text.find('\n') + 1); }, {}, true};
  if (options.contains("stop")) settings.debugging.stop_after = std::stoll(options["stop"]);
  Model model = model_from_text(graph, std::stoi(options["opset"]));
  fit_model(model, settings);
  return dumped;
}

class Passes : public testing::TestWithParam<const char*> {};

TEST_P(Passes, GiveTheExpectedText) {
  const fs::path path = fs::path("tests/compiler/passes") / (std::string(GetParam()) + ".txt");
  const std::string text = read_all(FileBytes(path));
  ASSERT_TRUE(text.starts_with(kStart));
  std::string updated;
  for (size_t start = 0; start < text.size();) {
    const size_t words = text.find('\n', start) + 1;
    const size_t graph = text.find('\n', words) + 1;
    const size_t middle = text.find(kMiddle, graph);
    ASSERT_NE(middle, std::string::npos);
    const size_t expected = middle + kMiddle.size();
    const size_t end = std::min(text.find(kStart, expected), text.size());
    SCOPED_TRACE(text.substr(start, words - start));
    const std::string actual =
        graph_after(text.substr(words, graph - words), text.substr(graph, middle - graph));
    EXPECT_EQ(actual, text.substr(expected, end - expected));
    updated += text.substr(start, expected - start) + actual;
    start = end;
  }
  if (std::getenv("ONNXFIT_UPDATE_TESTS") != nullptr) std::ofstream(path) << updated;
}

INSTANTIATE_TEST_SUITE_P(Files, Passes,
                         testing::Values("norm", "gelu", "rotary", "attention", "precision", "lower",
                                         "sizes"),
                         [](const auto& info) { return std::string(info.param); });

}  // namespace
}  // namespace onnxfit
