// Serves cut_node_tests.py and runtime_schemas.py.
//
//   cut_models MODEL...   writes MODEL.MODE for each mode of each model, and a line about it
//   cut_models            lists the operators that have a signature but no line in cut_cases.cpp
//   cut_models --rules D  lists each operator of the domain D with the inputs, outputs and attributes it
//   covers
#include <fmt/format.h>

#include <fstream>
#include <set>
#include <span>

#include "compiler/cut_cases.h"
#include "compiler/forced_cut.h"
#include "io/read.h"
#include "io/write.h"
#include "ops/operator.h"
#include "support/models.h"

namespace onnxfit {
namespace {

constexpr int kTiles = 3;
constexpr std::string_view kFormDomain = "onnxfit.form";  // lowered before anything is cut or written

void list_operators_without_case() {
  std::set<std::pair<std::string, std::string>> tested;
  for (const Case& one : cut_cases()) {
    const Model model = model_from_text(model_text(one));
    tested.emplace(model.graph().nodes.back()->domain, model.graph().nodes.back()->op);
  }
  for (const OperatorName& name : registered_operators()) {
    if (operator_named(name).signature == nullptr || name.domain == kFormDomain) continue;
    if (!tested.contains({name.domain, name.op})) fmt::print("{}.{}\n", name.domain, name.op);
  }
}

void list_rules(std::string_view domain) {
  for (const OperatorName& name : registered_operators()) {
    if (name.domain != domain) continue;
    const Coverage& coverage = coverage_of(name);
    fmt::print("{} {} {}", name.op, coverage.inputs, coverage.outputs);
    for (const auto& attribute : coverage.attributes) fmt::print(" {}", attribute.first);
    fmt::print("\n");
  }
}

// The fields of a line: model, mode, operator, tiles, factors without a mode. Or: model, mode, error.
void cut_in_every_mode(const std::string& path) {
  int mode = 0;
  try {
    for (;; ++mode) {
      Model model = read_model(path);
      const auto cut = force_cut(model, {}, {mode, kTiles});
      if (!cut) return;
      std::ofstream(fmt::format("{}.{}", path, mode), std::ios::binary) << serialize_model(model);
      fmt::print("{}\t{}\t{}.{}\t{}\t{}\n", path, mode, cut->domain, cut->op, cut->tiles,
                 cut->factors_without_mode);
    }
  } catch (const std::exception& error) {
    fmt::print("{}\t{}\t{:?}\n", path, mode, std::string_view(error.what()));
  }
}

}  // namespace
}  // namespace onnxfit

int main(int count, char** words) {
  if (count == 3 && std::string_view(words[1]) == "--rules") {
    onnxfit::list_rules(words[2]);
    return 0;
  }
  if (count == 1) onnxfit::list_operators_without_case();
  for (const char* path : std::span(words, count).subspan(1)) onnxfit::cut_in_every_mode(path);
}
