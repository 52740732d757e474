#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "pipeline/advice.h"
#include "profile/parse.h"
#include "report/grouping.h"
#include "report/report.h"
#include "support/quote.h"
#include "support/units.h"

namespace onnxfit {
namespace {

constexpr size_t kRowsShown = 4;
constexpr size_t kRewritesShown = 12;
constexpr size_t kLongestShapes = 400;

class Page {
 public:
  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_ += printable(fmt::format(format, std::forward<Args>(args)...)) + "\n";
  }
  void heading(std::string_view title) {
    text_ += "\n";
    line("{}", title);
  }
  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", format_count(static_cast<int64_t>(count)), noun, count == 1 ? "" : "s");
}

std::string shortened(const std::string& text, size_t length) {
  if (text.size() <= length) return text;
  while ((text[length] & 0xc0) == 0x80 && length > 0) --length;  // not inside a character
  return text.substr(0, length) + "...";
}

std::string some_names(std::span<const std::string> names) {
  const size_t shown = std::min(names.size(), kRowsShown);
  return fmt::format("'{}'{}", fmt::join(names.first(shown), "', '"),
                     shown < names.size() ? fmt::format(" and {} more", names.size() - shown) : "");
}

std::string typed_shape(const TensorSize& tensor) {
  return fmt::format("{}[{}]", to_string(tensor.type), fmt::join(tensor.shape, ", "));
}

std::string origin(const std::vector<const TensorSize*>& group) {
  std::vector<std::string> ops;
  for (const TensorSize* tensor : group) {
    if (ops.size() < kRowsShown && std::ranges::count(ops, tensor->op) == 0) ops.push_back(tensor->op);
  }
  return fmt::format("{}{} '{}'", fmt::join(ops, ", "), group.size() > 1 ? ", such as" : "",
                     group.front()->name);
}

template <typename Show>
void list_tensors(Page& page, const std::vector<TensorSize>& tensors, Show show) {
  const auto groups = grouped(tensors, typed_shape);
  size_t left = tensors.size();
  for (const auto& group : std::span(groups).first(std::min(groups.size(), kRowsShown))) {
    show(group);
    left -= group.size();
  }
  if (left > 0) page.line("       and {} smaller", left);
}

void show_size(Page& page, const std::vector<const TensorSize*>& group) {
  const TensorSize& tensor = *group.front();
  const double excess = static_cast<double>(tensor.elements) / static_cast<double>(tensor.limit);
  page.line("{:>4} x {}: {} elements, {}{}", group.size(), typed_shape(tensor), format_count(tensor.elements),
            format_bytes(tensor.bytes), excess > 1 ? fmt::format(", {:.2f} times the limit", excess) : "");
  if (tensor.formula != fmt::format("[{}]", fmt::join(tensor.shape, ", "))) {
    page.line("       = {}", shortened(tensor.formula, 200));
  }
  page.line("       from {}", origin(group));
}

std::string verdict(const Inspection& inspection, const Limits& limits) {
  if (inspection.fits) return fmt::format("fits the target {}.", limits.target.name);
  std::vector<std::string> reasons;
  if (!inspection.oversize.empty()) {
    const TensorSize& largest = inspection.oversize.front();
    reasons.push_back(fmt::format("{} over the limit of {}", counted(inspection.oversize.size(), "tensor"),
                                  limits.describe(largest.type, largest.limit)));
  }
  if (limits.memory && inspection.runtime_bytes > *limits.memory) {
    reasons.push_back(fmt::format("a need of {} in the runtime, over the budget of {}",
                                  format_bytes(inspection.runtime_bytes), format_bytes(*limits.memory)));
  }
  if (!inspection.refusals.empty()) reasons.emplace_back("nodes that the target refuses");
  const std::string_view fails = reasons.empty() ? "may not fit" : "does not fit";
  if (!inspection.unknown.empty())
    reasons.push_back(counted(inspection.unknown.size(), "tensor") + " of unknown size");
  return fmt::format("{}: it has {}.", fails, fmt::join(reasons, ", and "));
}

std::string exact_bytes(int64_t bytes) {
  for (const auto& [shift, unit] : {std::pair(30, "GiB"), std::pair(20, "MiB")}) {
    if (bytes % (int64_t{1} << shift) == 0) return fmt::format("{}{}", bytes >> shift, unit);
  }
  return std::to_string(bytes);
}

std::string shell_command(std::vector<std::string> words) {
  std::ranges::transform(words, words.begin(), shell_word);
  return fmt::format("{}", fmt::join(words, " "));
}

std::string fit_command(const InspectResult& result) {
  const auto& [model, profile, limits] = std::tie(result.model, result.profile, result.limits);
  const std::string input = model.starts_with('-') ? "./" + model : model;
  std::vector<std::string> words = {"onnxfit", "fit", input, "-o",
                                    std::filesystem::path(input).replace_extension(".fit.onnx").string()};
  if (!profile.dimensions.empty()) {
    for (const auto& [name, range] : profile.dimensions)
      words.push_back("--dim=" + format_dimension(name, range));
  } else if (profile.min != profile.max) {
    words.push_back("--minShapes=" + format_shapes(profile.min));
    words.push_back("--optShapes=" + format_shapes(profile.opt));
    words.push_back("--maxShapes=" + format_shapes(profile.max));
  } else if (!profile.max.empty()) {
    words.push_back("--shapes=" + format_shapes(profile.max));
  }
  for (const auto& [name, range] : profile.bounds) words.push_back("--bound=" + format_bound(name, range));
  for (const OutputSlice& slice : result.outputs.slices) words.push_back("--slice-output=" + slice.text);
  for (const std::string& name : result.outputs.dropped) words.push_back("--drop-output=" + name);
  if (limits.target.name != "portable") words.push_back("--target=" + limits.target.name);
  if (limits.max_elements) words.push_back(fmt::format("--max-elements={}", *limits.max_elements));
  if (limits.max_bytes) words.push_back("--max-bytes=" + exact_bytes(*limits.max_bytes));
  if (limits.memory && limits.memory != limits.target.max_memory)
    words.push_back("--memory=" + exact_bytes(*limits.memory));
  if (limits.target.runtime.streams_weights) words.emplace_back("--stream-weights");
  return shell_command(words);
}

void show_memory(Page& page, const Inspection& inspection) {
  page.heading(fmt::format("Peak memory: {}{}, of which {} is weights. Alive at {}:",
                           inspection.unknown.empty() ? "" : "at least ", format_bytes(inspection.peak_bytes),
                           format_bytes(inspection.weight_bytes), inspection.peak_node));
  list_tensors(page, inspection.alive_at_peak, [&](const auto& group) {
    page.line("{:>4} x {}: {}, from {}", group.size(), typed_shape(*group.front()),
              format_bytes(group.front()->bytes), origin(group));
  });
  page.line("With its arena and workspaces, the runtime takes {}{}.",
            inspection.unknown.empty() ? "" : "at least ", format_bytes(inspection.runtime_bytes));
}

// Those that the user gave, and those that the tensors shown have.
void show_data_sizes(Page& page, const Inspection& inspection, const std::vector<TensorSize>& tensors) {
  std::string formulas;
  const auto groups = grouped(tensors, typed_shape);
  for (const auto& group : std::span(groups).first(std::min(groups.size(), kRowsShown)))
    formulas += group.front()->formula;
  std::vector<SizeBound> sizes = inspection.data_sizes;
  std::erase_if(sizes, [&](const SizeBound& size) {
    return size.most == kUnbounded || (!size.is_given && formulas.find(size.name) == std::string::npos);
  });
  if (!sizes.empty())
    page.heading(
        "These sizes depend on data. The figures hold within their bounds, which --bound NAME=N sets:");
  for (const SizeBound& size : sizes)
    page.line("  {}: at most {}{}", size.name, format_count(size.most),
              size.is_given ? "" : ", by the graph");
}

void show_opaque(Page& page, const Inspection& inspection) {
  if (!inspection.opaque.empty()) page.heading("Not understood, and so never cut, fused or converted:");
  for (const Opaque& one : inspection.opaque)
    page.line("  {} {}{}", one.node, one.reason,
              one.count > 1 ? fmt::format(", like {} more", one.count - 1) : "");
}

void show_refusals(Page& page, const Inspection& inspection, const Target& target) {
  if (!inspection.refusals.empty()) page.heading(fmt::format("The target {} would refuse:", target.name));
  for (const Refusal& refusal : inspection.refusals) page.line("  {}", to_string(refusal));
}

void show_rewrites(Page& page, const std::vector<RewriteRecord>& rewrites) {
  const auto groups = grouped(rewrites, [](const RewriteRecord& rewrite) { return rewrite.description; });
  size_t left = rewrites.size();
  for (const auto& group : std::span(groups).first(std::min(groups.size(), kRewritesShown))) {
    const RewriteRecord& largest = **std::ranges::max_element(group, {}, &RewriteRecord::elements_before);
    const Numerics numerics = (*std::ranges::max_element(group, {}, &RewriteRecord::numerics))->numerics;
    page.line("{:>4} x {} ({})", group.size(), largest.description, to_string(numerics));
    if (largest.elements_before > 0) {
      page.line("       {} -> {} elements{}, at '{}'", format_count(largest.elements_before),
                format_count(largest.elements_after),
                largest.tiles > 1 ? fmt::format(" in {} tiles", largest.tiles) : "", largest.tensor);
    }
    left -= group.size();
  }
  if (left > 0) page.line("       and {} more, which --json lists", left);
}

void show_change(Page& page, const FitResult& result) {
  const auto largest = [](const Inspection& inspection) {
    return format_count(inspection.tensors.empty() ? 0 : inspection.tensors.front().elements);
  };
  const auto row = [&](std::string_view title, std::string_view before, std::string_view after) {
    page.line("  {:<26}{:>17}{:>17}", title, before, after);
  };
  const auto& [before, after] = std::tie(result.before, result.after);
  page.line("");
  row("", "before", "after");
  if (after.unknown.empty()) {
    row("largest tensor, elements", largest(before), largest(after));
    row("peak memory", format_bytes(before.peak_bytes), format_bytes(after.peak_bytes));
    row("in the runtime", format_bytes(before.runtime_bytes), format_bytes(after.runtime_bytes));
  }
  row("weights", format_bytes(before.weight_bytes), format_bytes(after.weight_bytes));
  double extra_work = 0;
  for (const RewriteRecord& rewrite : result.rewrites) extra_work += rewrite.extra_work;
  if (extra_work >= 0.005) row("time, estimated", "100%", fmt::format("{:.0f}%", 100 * (1 + extra_work)));
}

void show_stages(Page& page, const std::vector<StageSummary>& stages) {
  size_t width = 0;
  double seconds = 0;
  for (const StageSummary& stage : stages) {
    width = std::max(width, stage.file.size());
    seconds += stage.seconds;
  }
  const auto row = [&](const auto&... cells) {
    page.line("  {1:<{0}}{2:>12}{3:>16}{4:>12}{5:>17}", width, cells...);
  };
  page.line("");
  row("", "weights", "in the runtime", "receives", "time, estimated");
  for (const StageSummary& stage : stages) {
    row(stage.file, format_bytes(stage.weight_bytes), format_bytes(stage.runtime_bytes),
        format_bytes(stage.received_bytes),
        fmt::format("{:.0f}%", seconds > 0 ? 100 * stage.seconds / seconds : 0));
  }
}

}  // namespace

std::string_view to_string(Numerics numerics) {
  if (numerics == Numerics::kSameArithmetic) return "same arithmetic";
  return numerics == Numerics::kReassociated ? "reassociated" : "lower precision";
}

std::string to_text(const InspectResult& result) {
  const Inspection& inspection = result.inspection;
  Page page;
  page.line("{} {}", result.model, verdict(inspection, result.limits));
  if (result.diagnosis) page.heading(result.diagnosis->explanation);
  if (!inspection.unprofiled_inputs.empty()) {
    page.heading(fmt::format("These inputs are dynamic but have no shape: {}.",
                             some_names(inspection.unprofiled_inputs)));
    page.line("Give their largest with --maxShapes=NAME:AxBx..., as for trtexec.");
    if (const std::string flags = advice_on_dimensions(result.profile); !flags.empty())
      page.line("Or add {}", flags);
    return page.text();
  }
  const auto& listed = inspection.oversize.empty() ? inspection.tensors : inspection.oversize;
  if (!listed.empty()) {
    page.heading(inspection.oversize.empty() ? "Largest tensors:" : "Too large:");
    list_tensors(page, listed, [&](const auto& group) { show_size(page, group); });
    show_memory(page, inspection);
    show_data_sizes(page, inspection, listed);
  }
  if (!inspection.unknown.empty()) {
    page.heading(fmt::format("Nothing bounds the size of {}.", some_names(inspection.unknown)));
    if (const std::string advice = advice_on_bounds(inspection); !advice.empty())
      page.line("To fit it, {}.", advice);
  }
  show_opaque(page, inspection);
  show_refusals(page, inspection, result.limits.target);
  if (inspection.largest_fitting_shapes) {
    page.heading("Unchanged, it fits up to " +
                 shortened(format_shapes(*inspection.largest_fitting_shapes), kLongestShapes));
  }
  if (!inspection.fits && inspection.unknown.empty()) {
    if (const std::string advice = advice_on_outputs(inspection, result.limits); !advice.empty())
      page.heading(advice);
    page.heading("To make it fit:");
    page.line("  {}", fit_command(result));
  }
  return page.text();
}

std::string to_text(const FitResult& result) {
  Page page;
  if (result.diagnosis) {
    page.line("{}", result.diagnosis->explanation);
    page.line("");
  }
  if (result.rewrites.empty()) {
    page.line("{} needs no rewrite.", result.model);
  } else {
    page.line("Rewrote {}:", result.model);
    show_rewrites(page, result.rewrites);
    show_change(page, result);
  }
  show_data_sizes(page, result.before, {});
  show_opaque(page, result.after);
  if (!result.profile.open_below.empty() && result.profile.min != result.profile.max &&
      !result.rewrites.empty())
    page.heading("It serves shapes from " + shortened(format_shapes(result.profile.min), kLongestShapes));
  std::vector<std::string> files;
  for (const std::filesystem::path& file : result.files) files.push_back(file.string());
  page.heading(fmt::format(
      "Wrote {}.{}", fmt::join(files, " and "),
      result.after.fits ? " Read back, it fits the target " + result.limits.target.name + "." : ""));
  if (!result.trtexec.empty()) {
    page.heading("To build it:");
    page.line("  {}", shell_command(result.trtexec));
  }
  return page.text();
}

std::string to_text(const StagesResult& result) {
  const Inspection& whole = result.whole;
  const std::string stages = counted(result.manifest.stages.size(), "stage");
  Page page;
  if (result.model.empty()) {
    page.line("{}, with {}, {}", result.folder, stages, verdict(whole, result.limits));
  } else {
    page.line("Split {} into {}{}", result.model, stages,
              result.rewrites.empty() ? "." : ", after these rewrites:");
    show_rewrites(page, result.rewrites);
  }
  show_stages(page, result.manifest.stages);
  if (!whole.oversize.empty()) page.heading("Too large:");
  list_tensors(page, whole.oversize, [&](const auto& group) { show_size(page, group); });
  if (!whole.unknown.empty())
    page.heading(fmt::format("Nothing bounds the size of {}.", some_names(whole.unknown)));
  show_opaque(page, whole);
  show_refusals(page, whole, result.limits.target);
  if (result.model.empty()) return page.text();
  page.heading(fmt::format("Wrote {}. Read back, each stage fits the target {}.", result.folder,
                           result.limits.target.name));
  if (!result.ensemble.empty()) {
    page.heading(fmt::format("To serve it as the model '{}':", result.ensemble));
    page.line("  {}", shell_command({"tritonserver", "--model-repository=" + result.folder}));
  }
  if (!result.trtexec.empty()) page.heading("To build them:");
  for (const std::vector<std::string>& words : result.trtexec) page.line("  {}", shell_command(words));
  return page.text();
}

}  // namespace onnxfit
