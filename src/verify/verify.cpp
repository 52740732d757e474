#include "verify/verify.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "analysis/inference.h"
#include "cost/account.h"
#include "profile/parse.h"
#include "runtime/host_memory.h"
#include "support/system.h"
#include "support/units.h"
#include "verify/checks.h"
#include "verify/confine.h"
#include "verify/inputs.h"
#include "verify/shapes.h"

namespace onnxfit {
namespace {

constexpr int64_t kRuntimeOverhead = int64_t{64} << 20;    // graphs and thread stacks, which are not metered
constexpr int64_t kMaxIndexable = (int64_t{1} << 31) - 1;  // past this, some kernels are silently wrong
constexpr double kAwkward = 0.3;                           // of the way from min to the largest shape
constexpr int kBisections = 8;
constexpr int kAttempts = 4;  // each with a smaller estimate, after running out of memory

void expect_same_names(const std::vector<Value*>& original, const std::vector<Value*>& fitted,
                       std::string_view what) {
  const auto names = [](const std::vector<Value*>& values) {
    std::set<std::string> all;
    for (const Value* value : values) {
      if (!value->initializer) all.insert(value->name);
    }
    return all;
  };
  if (names(original) == names(fitted)) return;
  throw InputError("the original's {} are '{}', but the fitted model's are '{}'; is it the same model?{}",
                   what, fmt::join(names(original), "', '"), fmt::join(names(fitted), "', '"),
                   what == "outputs" ? " If `fit` was given --drop-output, give the same here." : "");
}

// ONNX Runtime reads weights outside the meter, and then repacks them inside it.
int64_t metered_share(std::optional<int64_t> memory, int64_t weight_bytes) {
  const int64_t total = memory.value_or(saturating_add(os::free_bytes(), os::resident_bytes()));
  const int64_t taken = os::resident_bytes() + kRuntimeOverhead + weight_bytes + total / 32;
  if (total > taken) return total - taken;
  throw InputError("{} of memory is less than the {} that ONNX Runtime and the weights take; raise --memory",
                   format_bytes(total), format_bytes(taken));
}

class Verifier {
 public:
  explicit Verifier(const VerifySettings& settings)
      : settings_(settings),
        original_(settings.original, settings.runtime, settings.progress, settings.outputs),
        fitted_(settings.fitted, settings.runtime, settings.progress) {
    expect_same_names(original_.model().graph().inputs, fitted_.model().graph().inputs, "inputs");
    expect_same_names(original_.model().graph().outputs, fitted_.model().graph().outputs, "outputs");
  }

  Verification run() {
    result_.runtime = fmt::format("ONNX Runtime {} on {}", start_runtime(settings_.runtime),
                                  settings_.runtime.provider == Provider::kCuda ? "CUDA" : "the CPU");
    const MemoryCap cap(metered_share(settings_.memory, std::max(weight_bytes(original_.model().graph()),
                                                                 weight_bytes(fitted_.model().graph()))));
    if (!settings_.inputs.empty()) check_given_inputs();
    if (result_.agrees && (settings_.inputs.empty() || !settings_.profile.max.empty())) check_profile();
    if (result_.checks.empty()) {
      throw InputError("nothing could be checked. {}", fmt::join(result_.not_checked, " "));
    }
    if (!fitted_.spelled_out().empty()) {
      result_.not_checked.push_back(
          fmt::format("ONNX Runtime's CUDA kernels for {}: standard operators stood in. Try --provider cuda.",
                      fmt::join(fitted_.spelled_out(), ", ")));
    }
    return result_;
  }

 private:
  using Body = std::function<void(const Trial&, Check&)>;
  struct Pick {
    double fraction;
    InputShapes shapes;
  };

  bool attempt(Check check, const Body& body, const Arrays* given = nullptr) {
    return attempt(original_, fitted_, std::move(check), body, given);
  }

  // Returns false, with the reason in `refusal_`, if the check could not be made.
  bool attempt(Subject& original, Subject& fitted, Check check, const Body& body, const Arrays* given) {
    settings_.progress(fmt::format("{} at {} shapes", check.kind, check.label), 0, 0);
    original.set_shapes(check.shapes);
    const auto fails = [&](const std::exception& error) {
      check.agrees = false;
      check.finding = fmt::format("The fitted model fails: {}", error.what());
    };
    try {
      fitted.set_shapes(check.shapes);
    } catch (const InputError& error) {
      fails(error);
    }
    try {
      const Arrays inputs = given != nullptr ? *given : generate_inputs(original_.model(), original_.point());
      if (check.agrees) body({original, fitted, inputs, settings_}, check);
    } catch (const RunFailed& error) {
      fails(error);
    } catch (const OutOfMemory&) {
      refusal_ = "it ran out of memory; raise --memory.";
      return false;
    } catch (const OriginalFails& error) {
      refusal_ = fmt::format("the original fails, perhaps for want of --inputs: {}", error.what());
      return false;
    } catch (const NothingSampled& error) {
      refusal_ = fmt::format("{}; raise --memory until the original can run.", error.what());
      return false;
    }
    result_.agrees = check.agrees;
    result_.checks.push_back(std::move(check));
    return true;
  }

  void skip(std::string_view what, const InputShapes& shapes) {
    result_.not_checked.push_back(fmt::format("{} at {}: {}", what, format_shapes(shapes), refusal_));
  }

  bool whole_model(std::string label, const InputShapes& shapes, const Arrays* given = nullptr) {
    return attempt({"whole model", std::move(label), shapes}, check_whole_model, given);
  }

  // The CPU hides what float16 does at the ends of its range, so the fitted model runs again with that
  // spelled out.
  void check_float16_range(const std::string& label, const InputShapes& shapes,
                           const Arrays* given = nullptr) {
    if (!result_.agrees || settings_.runtime.provider != Provider::kCpu ||
        !computes_in(fitted_.model(), DataType::kFloat16))
      return;
    const auto confined = [&](const std::filesystem::path& path, const OutputChanges& changes) {
      return Subject(path, settings_.runtime, settings_.progress, changes, Subject::Fp16::kConfined);
    };
    const auto body = [](const Trial& trial, Check& check) {
      check_whole_model(trial, check);
      if (!check.agrees)
        check.finding +=
            " A GPU would show this. Keep those nodes in float32 with --keep-nodes, or use --bf16.";
    };
    const Check check{"float16 range", label, shapes};
    Subject fitted = confined(settings_.fitted, {});
    refusal_ = "it needs more memory than there is; raise --memory.";
    if (!can_run(original_, shapes, 1) || !attempt(original_, fitted, check, body, given)) {
      return skip("The range of float16", shapes);
    }
    if (result_.agrees && settings_.inputs.empty())
      result_.not_checked.emplace_back("The range of float16 on real data: give --inputs.");
    if (result_.agrees || !computes_in(original_.model(), DataType::kFloat16)) return;
    // Leaving the range just where the original does is no fault of the rewrite.
    Subject original = confined(settings_.original, settings_.outputs);
    if (attempt(original, fitted, check, body, given)) result_.checks.erase(result_.checks.end() - 2);
  }

  bool regions(std::string label, const InputShapes& shapes, const Arrays* given = nullptr) {
    const auto body = [&](const Trial& trial, Check& check) {
      for (const std::string& gap : check_regions(trial, check)) {
        result_.not_checked.push_back(fmt::format("At the {} shapes, {}.", check.label, gap));
      }
      if (check.agrees) {
        result_.not_checked.push_back(
            fmt::format("At the {} shapes, the elements between the samples.", check.label));
      }
    };
    return attempt({"regions", std::move(label), shapes}, body, given);
  }

  // Whether the estimate is within this share of the memory.
  bool can_run(Subject& subject, const InputShapes& shapes, double share) {
    try {
      if (&subject != &original_) original_.set_shapes(shapes);
      subject.set_shapes(shapes);
    } catch (const InputError&) {
      return false;
    }
    const int64_t headroom = std::min(MemoryCap::bytes_left(), device_bytes(settings_.runtime));
    return subject.largest_elements() <= kMaxIndexable &&
           static_cast<double>(subject.needed_bytes()) <= share * static_cast<double>(headroom);
  }

  Pick largest(const ShapePicker& picker, Subject& subject, double share) {
    if (can_run(subject, picker.max(), share)) return {1, picker.max()};
    Pick best{0, picker.min()};
    double high = 1;
    for (int step = 0; step < kBisections; ++step) {
      const double middle = (best.fraction + high) / 2;
      const auto shapes = picker.between(middle);
      if (shapes && can_run(subject, *shapes, share)) {
        best = {middle, *shapes};
      } else {
        high = middle;
      }
    }
    return best;
  }

  // Runs `check` at the largest shapes past `above` that have headroom for it, and returns them.
  Pick at_largest(const ShapePicker& picker, Subject& subject, const Pick& above,
                  const std::function<bool(const std::string&, const InputShapes&)>& check) {
    InputShapes tried = above.shapes;
    double share = &subject == &original_ ? 0.6 : 0.9;
    for (int attempt = 0; attempt < kAttempts; ++attempt, share /= 2) {
      Pick pick = largest(picker, subject, share);
      if (pick.fraction <= above.fraction) break;
      if (std::exchange(tried, pick.shapes) == pick.shapes) continue;
      if (check(pick.fraction == 1 ? "max" : "largest", pick.shapes)) return pick;
    }
    return above;
  }

  // Agreement at smaller shapes says nothing of the tiles that only the largest have.
  void check_profile() {
    const ShapePicker picker(original_.model(), settings_.profile);
    check_up_to_max(picker);
    const auto is_at_max = [&](const Check& check) { return check.shapes == picker.max(); };
    if (!result_.agrees || std::ranges::any_of(result_.checks, is_at_max)) return;
    std::string rest;
    if (!result_.checks.empty()) {
      rest = fmt::format(" The models agree at {}; to accept that, give it as --maxShapes.",
                         format_shapes(result_.checks.back().shapes));
    }
    throw InputError("nothing could be checked at the max shapes, {}: {}{}", format_shapes(picker.max()),
                     refusal_at_max_, rest);
  }

  void check_up_to_max(const ShapePicker& picker) {
    Pick reached{-1, {}};
    refusal_ = "the original needs more memory than there is.";
    if (can_run(original_, picker.min(), 1) && whole_model("min", picker.min())) {
      check_float16_range("min", picker.min());
      if (!result_.agrees || picker.min() == picker.max()) return;
      reached = {0, picker.min()};
      const auto awkward = picker.between(kAwkward * largest(picker, original_, 0.6).fraction);
      // Sizes that only broadcast against each other have no tie that the picker could keep.
      refusal_ = "the original cannot run there.";
      if (awkward && awkward != picker.min() &&
          !(can_run(original_, *awkward, 1) && whole_model("awkward", *awkward)))
        skip("The whole model", *awkward);
      if (!result_.agrees) return;
      reached = at_largest(picker, original_, reached,
                           [&](auto& label, auto& shapes) { return whole_model(label, shapes); });
    } else {
      skip("The whole model", picker.min());
      check_float16_range("min", picker.min());
    }
    if (!result_.agrees || reached.fraction == 1) return;
    reached = at_largest(picker, fitted_, reached, [&](auto& label, auto& shapes) {
      const bool is_checked = regions(label, shapes);
      if (!is_checked && label == "max") refusal_at_max_ = refusal_;
      return is_checked;
    });
    if (!result_.agrees || reached.fraction == 1 || regions_fail_at(picker.max()) || !refusal_at_max_.empty())
      return;
    refusal_at_max_ =
        fitted_.largest_elements() > kMaxIndexable
            ? fmt::format(
                  "the fitted model has a tensor of {} elements, and ONNX Runtime can be trusted with {}; "
                  "fit it for these shapes.",
                  format_count(fitted_.largest_elements()), format_count(kMaxIndexable))
            : fmt::format(
                  "the fitted model needs about {} to run, and more to show its activations; raise --memory.",
                  format_bytes(fitted_.needed_bytes()));
  }

  // Where the fitted model cannot run, it may still contradict the shapes.
  bool regions_fail_at(const InputShapes& shapes) {
    try {
      fitted_.set_shapes(shapes);
      return false;
    } catch (const InputError&) {
      return regions("max", shapes);
    }
  }

  void check_given_inputs() {
    Model& model = original_.model();
    const std::vector<Value*>& inputs = model.graph().inputs;
    std::vector<const Value*> outputs;
    for (const Value& output : original_.outputs_in_file()) outputs.push_back(&output);
    const Arrays given =
        as_inputs_of(model, match_names(settings_.inputs, {inputs.begin(), inputs.end()}, "inputs"));
    const Arrays expected = match_names(settings_.expected, outputs, "outputs");
    infer(model, settings_.profile);
    const InputShapes shapes = shapes_of(model, given);
    original_.set_shapes(shapes);
    if (!(can_run(original_, shapes, 0.9) && whole_model("given", shapes, &given)) &&
        !regions("given", shapes, &given)) {
      skip("The original", shapes);
    }
    check_float16_range("given", shapes, &given);
    if (!result_.agrees || expected.empty()) return;
    const auto body = [&](const Trial& trial, Check& check) { check_expected(trial, expected, check); };
    if (!attempt({"expected outputs", "given", shapes}, body, &given)) {
      throw InputError("the expected outputs could not be checked: {}", refusal_);
    }
  }

  const VerifySettings& settings_;
  Subject original_, fitted_;
  Verification result_;
  std::string refusal_, refusal_at_max_;
};

}  // namespace

Verification verify(const VerifySettings& settings) {
  if (settings.inputs.empty() && !settings.expected.empty()) {
    throw InputError("--expect needs --inputs: the arrays from which those outputs were computed");
  }
  return Verifier(settings).run();
}

}  // namespace onnxfit
