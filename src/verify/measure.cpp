#include "verify/measure.h"

#include <algorithm>
#include <cmath>

#include "analysis/bounds.h"
#include "analysis/inference.h"
#include "analysis/input_symbols.h"
#include "ir/copy.h"
#include "ops/builder.h"
#include "runtime/host_memory.h"
#include "support/system.h"
#include "support/units.h"
#include "verify/inputs.h"

namespace onnxfit {
namespace {

// Other data of the same shapes may go this much further.
constexpr double kHeadroom = 1.125;

// Sizes inside a subgraph are left out.
std::map<std::string, int64_t> sizes_on(const Model& original, const Profile& profile,
                                        const std::vector<std::string>& names, const Arrays& inputs,
                                        const Progress& progress) {
  if (names.empty()) return {};
  Model model = copy_of(original);
  Graph& graph = model.graph();
  Domain domain = infer(model, profile);
  std::vector<DataSize> sizes = domain.data_sizes();
  std::erase_if(sizes, [&](const DataSize& size) {
    return std::ranges::count(names, size.name) == 0 || !domain.holds_for_the_run(size.symbol);
  });
  if (sizes.empty()) return {};
  Builder build(model, domain, graph);
  for (Node* node : build.original()) build.keep(node);
  Values values;
  for (const DataSize& size : sizes) values.push_back(build.integer(size.symbol));
  graph.outputs = {build.op("Concat", values, {{"axis", int64_t{0}}})};
  remove_unused(graph);

  std::map<std::string, int64_t> measured;
  try {
    const Arrays given = as_inputs_of(model, inputs);
    const MemoryCap cap(os::free_bytes());
    const Array numbers = Session(model, {.kernels = uses_kernels(model), .checking = true})
                              .run(given, progress)
                              .at(graph.outputs[0]->name);
    for (int64_t i = 0; const DataSize& size : sizes) measured[size.name] = std::llround(numbers.at(i++));
  } catch (const RunFailed& error) {
    throw InputError("the model does not run on --inputs: {}", error.what());
  } catch (const OutOfMemory&) {
    throw InputError(
        "the model runs out of memory on --inputs before it reveals '{}'; give a smaller sample, or --bound",
        sizes.back().name);
  }
  return measured;
}

// How many times more elements than its array an input may have, at most.
double growth_to_max(const Profile& profile, const Arrays& inputs) {
  double growth = 1;
  for (const auto& [name, array] : inputs) {
    const std::string* key = profile_entry(profile.max, name);
    if (key == nullptr || profile.max.at(*key).size() != array.dims.size() || array.size() == 0) continue;
    double elements = 1;
    for (const int64_t size : profile.max.at(*key)) elements *= static_cast<double>(size);
    growth = std::max(growth, elements / static_cast<double>(array.size()));
  }
  return growth;
}

}  // namespace

std::vector<std::string> measure_bounds(Model& model, Profile& profile, const Arrays& inputs,
                                        const Progress& progress) {
  const double growth = growth_to_max(profile, inputs);
  std::vector<std::string> warnings;
  const auto bound = [&](const std::vector<std::string>& names) {
    for (const auto& [name, size] : sizes_on(model, profile, names, inputs, progress)) {
      // Nothing tells how far such a size can go.
      if (size <= 0) continue;
      const auto most =
          static_cast<int64_t>(std::min(std::ceil(static_cast<double>(size) * growth * kHeadroom), 0x1p62));
      profile.bounds[name] = {std::nullopt, most, most};
      warnings.push_back(
          fmt::format("'{}' is {} on --inputs, and is taken to be at most {}{}; if other data can make it "
                      "larger, give --bound",
                      name, format_count(size), format_count(most), growth > 1 ? " at the max shapes" : ""));
    }
  };
  // Which of the others matter shows only once these are known.
  bound(unbounded_sizes(model, profile));
  bound(loosely_bounded_sizes(model, profile));
  return warnings;
}

}  // namespace onnxfit
