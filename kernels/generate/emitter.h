// Writes a program's steps as straight-line CUDA for several lanes of one thread.
//
// An integer is kept as a variable, known to be a multiple of something, plus a constant. Neighbouring lanes
// then share their divisions and comparisons, and their loads are seen to be one vector.
#pragma once

#include <map>
#include <set>
#include <string>

#include "generate/variant.h"

namespace onnxfit::kernels::generate {

struct Number {
  static constexpr int64_t kAnyMultiple = 1 << 12;

  std::string base;  // empty for a constant integer
  int64_t offset = 0;
  int64_t multiple = 1;  // of the base; a power of two
  bool is_wide = false;

  static Number of(int64_t value);
  bool is_constant() const { return base.empty(); }
  Number operator+(int64_t more) const { return {base, offset + more, multiple, is_wide}; }
};

class Emitter {
 public:
  struct Lane {
    std::array<Number, 4> coordinates;
    std::string is_real = "true";  // else it only fills up a row, and takes no part in folds
  };

  // `row_threads` threads share each row that is folded.
  Emitter(const Call& call, const Variant& variant, int row_threads = 1);

  void evaluate(const std::vector<Id>& roots, const std::vector<Lane>& lanes);
  std::string text(Id id, size_t lane) { return text(values_[id].at(lane)); }
  std::string text(const Number& number);
  Number size(Id id);
  int argument_count() const;
  void line(const std::string& statement) { body += "  " + statement + "\n"; }

  // The definitions that the body needs.
  std::string functions() const;
  std::string body;

 private:
  std::string let(const std::string& expression);
  std::string as(bool is_wide, const Number& number);
  Number integer(Id id, const std::string& expression, int64_t multiple = 1);
  Number base_plus(const Number& number, int64_t offset);

  Number apply(Id id, size_t lane, const Lane& where);
  Number generic(Id id, const Number& a, const Number& b);
  Number plus(Id id, const Number& a, const Number& b);
  Number times(Id id, const Number& a, const Number& b);
  Number divide(Id id, const Number& a, const Number& b);
  Number below(Id id, const Number& a, const Number& b);
  Number load(Id id, size_t lane);
  Number fold(Id id, const std::vector<Lane>& lanes);

  const Call& call_;
  const Code& code_;
  const Variant& variant_;
  int row_threads_;
  std::vector<Id> sizes_;
  std::vector<std::vector<Number>> values_;  // by step and lane
  std::map<std::string, std::string> variables_;
  std::set<Op> used_;
};

// As generated code names it.
std::string type_name(program::Type type);
std::string real_text(float value);

}  // namespace onnxfit::kernels::generate
