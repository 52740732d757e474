// The last section of docs/operators.md is made from the registry.
// With ONNXFIT_UPDATE_TESTS set, it is written anew.
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <fstream>

#include "io/file.h"
#include "ops/forms/forms.h"
#include "ops/operator.h"

namespace onnxfit {
namespace {

constexpr const char* kPage = "docs/operators.md";
constexpr std::string_view kHeader =
    "| Operators | Tiled | Reduced in tiles | Spelled out | fp16 | `--kernels` |\n";

std::vector<bool> abilities_of(const Operator& op) {
  return {op.signature != nullptr, op.fold.step != nullptr,
          op.decompose != nullptr || op.open != nullptr || op.raise != nullptr, op.magnitude != nullptr,
          op.element != nullptr};
}

// One row for the operators of a domain that have the same abilities.
std::string table() {
  std::map<std::string, std::map<std::vector<bool>, std::vector<std::string>, std::greater<>>> domains;
  for (const OperatorName& name : registered_operators()) {
    if (name.domain != kFormDomain && name.domain != kOnnxfitDomain)
      domains[name.domain][abilities_of(operator_named(name))].push_back(name.op);
  }
  std::string text = fmt::format("{}|---|---|---|---|---|---|\n", kHeader);
  for (const auto& [domain, rows] : domains) {
    text += fmt::format("| **`{}`, up to opset {}** | | | | | |\n", domain.empty() ? "ai.onnx" : domain,
                        newest_opset(domain));
    for (const auto& [abilities, ops] : rows) {
      text += fmt::format("| {} |", fmt::join(ops, ", "));
      for (const bool has : abilities) text += has ? " yes |" : " |";
      text += "\n";
    }
  }
  return text;
}

TEST(OperatorTable, ThePageIsUpToDate) {
  const std::string page = read_all(FileBytes(kPage));
  const size_t start = page.find(kHeader);
  ASSERT_NE(start, std::string::npos);
  EXPECT_EQ(page.substr(start), table()) << "run this test with ONNXFIT_UPDATE_TESTS=1";
  if (std::getenv("ONNXFIT_UPDATE_TESTS") != nullptr)
    std::ofstream(kPage) << page.substr(0, start) << table();
}

}  // namespace
}  // namespace onnxfit
