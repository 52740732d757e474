#include "profile/parse.h"

#include <gmock/gmock.h>

#include "support/error.h"

namespace onnxfit {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

InputShapes shapes_in(const std::string& list) { return parse_profile({.shapes = {list}}).max; }

TEST(Shapes, EverySpellingGivesTheSameShapes) {
  const InputShapes expected = {{"in:0", {1, 3}}, {"a/b c", {7}}, {"t", {}}};
  for (const char* text :
       {"in:0:1x3,a/b c:7,t:scalar", "'in:0':1x3,'a/b c':7,t:scalar", "\"in:0:1x3,a/b c:7,t:scalar\"",
        "\\'in:0\\':1X3, a/b c: 7,t:scalar,\r\n", "in:0:[1,3] a/b c:[7] t:[]", "in:0:[1, 3],a/b c:[7,] t:[]",
        "\ufeff‘in:0’:1×3,\u00a0“a/b c”:7,t:scalar"}) {
    EXPECT_EQ(shapes_in(text), expected) << text;
  }
  EXPECT_EQ(shapes_in(format_shapes(expected)), expected);
}

TEST(Shapes, NamesTheEntryThatCannotBeRead) {
  for (const auto& [text, cause] :
       std::vector<std::pair<std::string, std::string>>{{"a:1x3,b", "'b'"},
                                                        {"a:1,3,64", "'3'"},
                                                        {"a:1xx3,b:2", "'a:1xx3'"},
                                                        {"1x3", "'1x3'"},
                                                        {":1", "':1'"},
                                                        {"a:1xN", "'a:1xN'"},
                                                        {"a:1.5", "'a:1.5'"},
                                                        {"a:-1x3", "negative"},
                                                        {"*a*:1", "only one"},
                                                        {"a:99999999999999999999", "overflows"}}) {
    const std::string& list = text;
    EXPECT_THAT([&] { shapes_in(list); }, ThrowsMessage<InputError>(HasSubstr(cause))) << text;
  }
}

std::string ends_of(const ProfileText& text) {
  const Profile profile = parse_profile(text);
  return format_shapes(profile.min) + " " + format_shapes(profile.opt) + " " + format_shapes(profile.max);
}

TEST(Profile, FillsMissingFlagsAsTrtexecDoes) {
  EXPECT_EQ(ends_of({.max = {"a:8"}}), "a:8 a:8 a:8");
  EXPECT_EQ(ends_of({.min = {"a:1"}, .max = {"a:8"}}), "a:1 a:8 a:8");
  EXPECT_EQ(ends_of({.opt = {"a:4"}, .max = {"a:8"}}), "a:4 a:4 a:8");
  EXPECT_EQ(ends_of({.min = {"a:1"}, .opt = {"a:4"}}), "a:1 a:4 a:4");
  EXPECT_EQ(ends_of({.min = {"a:1"}, .max = {"a:8"}, .shapes = {"a:2,b:3"}}), "a:1,b:3 a:8,b:3 a:8,b:3");
}

TEST(Profile, CoversSeveralProfiles) {
  EXPECT_EQ(ends_of({{"a:1x9", "a:4x2"}, {"a:2x9", "a:4x3"}, {"a:2x9", "a:8x3"}}), "a:1x2 a:4x9 a:8x9");
  EXPECT_EQ(ends_of({{"a:1x9,a:4x2"}, {"a:2x9,a:4x3"}, {"a:2x9,a:8x3"}}), "a:1x2 a:4x9 a:8x9");
}

TEST(Profile, RefusesContradictions) {
  EXPECT_THAT([] { parse_profile({.min = {"a:4x1"}, .max = {"a:2x2"}}); },
              ThrowsMessage<InputError>(HasSubstr("4x1 in --minShapes, which is above 2x2 in --maxShapes")));
  EXPECT_THAT([] { parse_profile({.min = {"a:1"}, .max = {"a:2x2"}}); },
              ThrowsMessage<InputError>(HasSubstr("rank 2")));
}

TEST(Sizes, ReadsUnitsAndSeparators) {
  for (const char* text : {"8GiB", "8G", "8gb", "8 GiB", "8Gi", "8192MiB", "8,192M", "8589934592"}) {
    EXPECT_EQ(parse_bytes(text), int64_t{8} << 30) << text;
  }
  EXPECT_EQ(parse_bytes("1.5K"), 1536);
  EXPECT_EQ(parse_count("2,147,483,647"), 2147483647);
  EXPECT_EQ(parse_count("1e9"), 1'000'000'000);
  for (const char* text : {"", "G", "8X", "1,5G", "-1", "0", "nan", "1e30"}) {
    EXPECT_THROW(parse_bytes(text), InputError) << text;
    EXPECT_THROW(parse_count(text), InputError) << text;
  }
}

}  // namespace
}  // namespace onnxfit
