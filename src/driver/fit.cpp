#include "driver/fit.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/check.h"
#include "driver/passes.h"
#include "ir/check.h"
#include "ir/copy.h"
#include "ir/text.h"

namespace onnxfit {
namespace {

constexpr std::string_view kEveryPass = "all";

void check_names(const std::vector<std::string>& names) {
  std::vector<std::string_view> known;
  for (const CompilerPass& pass : passes()) known.push_back(pass.name);
  for (const std::string& name : names) {
    if (name != kEveryPass && std::ranges::count(known, name) == 0)
      throw InputError("there is no pass '{}'; give --dump-after all, or one of {}", name,
                       fmt::join(known, ", "));
  }
}

void run(const CompilerPass& pass, Compilation& compilation) {
  const Debugging& debugging = compilation.settings.debugging;
  try {
    pass.run(compilation);
    if (std::ranges::count(debugging.dump_after, pass.name) +
            std::ranges::count(debugging.dump_after, kEveryPass) >
        0)
      debugging.dump(fmt::format("# after {}\n{}", pass.name, print(compilation.model)));
    check_structure(compilation.model.graph());
    if (debugging.check_facts)
      check_facts(compilation.model, compilation.domain, compilation.settings.profile);
  } catch (const InternalError& error) {
    throw InternalError("in the pass '{}', {}", pass.name, error.what());
  }
}

}  // namespace

std::vector<RewriteRecord> fit_model(Model& model, const FitSettings& settings) {
  check_names(settings.debugging.dump_after);
  Model original = copy_of(model);
  Compilation compilation(model, settings);
  for (const CompilerPass& pass : passes()) run(pass, compilation);
  std::vector<RewriteRecord> records = compilation.journal.records();
  if (records.empty()) model = std::move(original);
  return records;
}

}  // namespace onnxfit
