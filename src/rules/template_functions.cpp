#include "rules/template_functions.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <compare>

#include "http/message.h"
#include "promql/series_functions.h"
#include "rules/humanize.h"
#include "rules/unicode.h"

namespace precis::rules {
namespace {

// As Go escapes it, with a plus for a space.
std::string query_escaped(std::string_view text) {
  return absl::StrReplaceAll(http::encode_form({{"", std::string(text)}}).substr(1), {{"%20", "+"}});
}

std::string page_link(std::string_view expression, int tab) {
  return fmt::format("/graph?g0.expr={}&g0.tab={}", query_escaped(expression), tab);
}

}  // namespace

std::string table_link(std::string_view expression) { return page_link(expression, 1); }

namespace templates {
namespace {

using Context = Template::Context;
using Text = std::string;

double number_in(const Value& value) {
  if (const auto* whole = std::get_if<std::int64_t>(&value)) return static_cast<double>(*whole);
  const auto* text = std::get_if<Text>(&value);
  if (text == nullptr) return as<double>(value);
  double number = 0;
  if (absl::StripAsciiWhitespace(*text) != *text || !absl::SimpleAtod(*text, &number)) {
    refuse(fmt::format("'{}' is not a number", *text));
  }
  return number;
}

std::partial_ordering compare(const Value& left, const Value& right) {
  if (left.index() != right.index()) {
    refuse(fmt::format("incompatible types for comparison: {} and {}", type_name(left), type_name(right)));
  }
  if (const auto* whole = std::get_if<std::int64_t>(&left)) return *whole <=> as<std::int64_t>(right);
  if (const auto* text = std::get_if<Text>(&left)) return *text <=> as<Text>(right);
  return as<double>(left) <=> as<double>(right);
}

bool equals_any(Values values) {
  const Value& first = values.front();
  return std::ranges::any_of(values.subspan(1), [&](const Value& other) {
    return std::holds_alternative<bool>(first) ? as<bool>(first) == as<bool>(other) : compare(first, other) == 0;
  });
}

bool is_less(Values pair) { return compare(pair[0], pair[1]) < 0; }
bool is_at_most(Values pair) { return compare(pair[0], pair[1]) <= 0; }

std::int64_t length_of(const Value& value) {
  if (const auto* samples = std::get_if<Vector>(&value)) return std::ssize(**samples);
  if (const auto* labels = std::get_if<promql::Labels>(&value)) return std::ranges::count(labels->bytes(), '\0') / 2;
  return std::ssize(as<Text>(value));
}

std::int64_t index_up_to(const Value& index, std::int64_t last) {
  const std::int64_t number = as<std::int64_t>(index);
  if (number < 0 || number > last) refuse(fmt::format("index {} is out of range", number));
  return number;
}

Value element_at(const Value& collection, const Value& key) {
  if (const auto* labels = std::get_if<promql::Labels>(&collection)) return Text(labels->get(as<Text>(key)));
  const auto index = static_cast<std::size_t>(index_up_to(key, length_of(collection) - 1));
  if (const auto* samples = std::get_if<Vector>(&collection)) return (**samples)[index];
  return std::int64_t{static_cast<unsigned char>(as<Text>(collection)[index])};
}

Value slice(Values values) {
  const std::int64_t length = length_of(values[0]);
  const std::int64_t end = values.size() > 2 ? index_up_to(values[2], length) : length;
  const std::int64_t begin = values.size() > 1 ? index_up_to(values[1], end) : 0;
  if (const auto* samples = std::get_if<Vector>(values.data())) {
    return std::make_shared<const Samples>((*samples)->begin() + begin, (*samples)->begin() + end);
  }
  return Text(as<Text>(values[0]).begin() + begin, as<Text>(values[0]).begin() + end);
}

// Go's `print` puts a space only between two values of which neither is a string.
Text print_all(Values values) {
  Text text;
  bool after_string = true;
  for (const Value& value : values) {
    const bool is_string = std::holds_alternative<Text>(value);
    append(text, (std::exchange(after_string, is_string) || is_string ? "" : " ") + print(value));
  }
  return text;
}

Text print_line(Values values) {
  Text text;
  for (const Value& value : values) append(text, (&value == values.data() ? "" : " ") + print(value));
  return text + '\n';
}

Text html_escaped(Values values) {
  return absl::StrReplaceAll(print_all(values),
                             {{"\"", "&#34;"}, {"'", "&#39;"}, {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}});
}

Value first_sample(Values values) {
  if (as<Vector>(values[0])->empty()) refuse("the query's result is empty");
  return as<Vector>(values[0])->front();
}

Vector sorted_by_label(Values values) {
  Samples samples = *as<Vector>(values[1]);
  const Text& name = as<Text>(values[0]);
  std::ranges::stable_sort(samples, {}, [&](const Sample& sample) { return sample.labels.get(name); });
  return std::make_shared<const Samples>(std::move(samples));
}

std::unique_ptr<RE2> regex_of(const Value& pattern) {
  auto regex = std::make_unique<RE2>(as<Text>(pattern), RE2::Quiet);
  if (!regex->ok()) refuse("invalid regular expression: " + regex->error());
  return regex;
}

// An empty match right after another match does not count.
Text replace_all(Values values) {
  const std::unique_ptr<RE2> regex = regex_of(values[0]);
  const std::string_view text = as<Text>(values[2]);
  std::vector<std::string_view> groups(static_cast<std::size_t>(regex->NumberOfCapturingGroups()) + 1);
  Text replaced;
  std::size_t done = 0;
  for (std::size_t from = 0; from <= text.size() && regex->Match(text, from, text.size(), RE2::UNANCHORED,
                                                                 groups.data(), static_cast<int>(groups.size()));) {
    const auto begin = static_cast<std::size_t>(groups[0].data() - text.data());
    const std::size_t end = begin + groups[0].size();
    append(replaced, text.substr(done, begin - done));
    if (end > done || begin == 0) append(replaced, promql::expand_groups(as<Text>(values[1]), *regex, groups));
    done = end;
    from = std::max(from + 1, end);
    while (from < text.size() && (text[from] & 0xC0) == 0x80) ++from;
  }
  append(replaced, text.substr(done));
  return replaced;
}

template <char32_t (*Change)(char32_t)>
Text in_case(const Text& text) {
  std::u32string letters = unicode::decode(text);
  std::ranges::transform(letters, letters.begin(), Change);
  return unicode::encode(letters);
}

// As in Unicode, one full stop, colon or apostrophe does not end a word.
Text in_title_case(const Text& text) {
  std::u32string letters = unicode::decode(text);
  bool in_word = false;
  bool after_joiner = false;
  for (char32_t& letter : letters) {
    const bool is_joiner = std::u32string_view(U".:'\u2019").contains(letter);
    const bool is_neutral = is_joiner ? !after_joiner : letter == '_' || (letter >= '0' && letter <= '9');
    after_joiner = is_joiner;
    if (is_neutral) continue;
    if (!in_word) letter = unicode::to_upper(letter);
    in_word = unicode::is_letter(letter);
  }
  return unicode::encode(letters);
}

// With no port, the host is the whole address.
std::pair<Text, Text> host_and_port(const Text& address) {
  static const RE2 shape(R"((?:\[([^\[\]]*)\]|([^\[\]:]*)):([^\[\]:]*))");
  Text bracketed;
  Text bare;
  Text port;
  if (!RE2::FullMatch(address, shape, &bracketed, &bare, &port)) return {address, ""};
  return {bracketed + bare, port};
}

Text without_domain(const Text& address) {
  static const RE2 numeric(R"((?:(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(?:\.|$)){4}|[[:xdigit:]:.]*:[[:xdigit:]:.]*)");
  const auto [host, port] = host_and_port(address);
  if (RE2::FullMatch(host, numeric)) return address;
  return host.substr(0, host.find('.')) + (port.empty() ? "" : ":" + port);
}

double seconds_in(const Text& text) {
  const bool is_negative = text.starts_with('-');
  const std::optional<Millis> span = text == "0" ? 0 : parse_duration(text.substr(is_negative ? 1 : 0));
  if (!span) refuse(fmt::format("'{}' is not a duration", text));
  return seconds(is_negative ? -*span : *span);
}

Text path_of(const Text& url) {
  static const RE2 before_path("^[^/]*//[^/]*");
  Text path = url;
  RE2::Replace(&path, before_path, "");
  return path;
}

template <auto Call>
Value of_all(Values values, const Context& /*context*/) {
  return Call(values);
}
template <auto Call>
Value of_text(Values values, const Context& /*context*/) {
  return Call(as<Text>(values[0]));
}
template <auto Call>
Value of_number(Values values, const Context& /*context*/) {
  return Call(number_in(values[0]));
}

constexpr std::size_t kAny = Function::kAnyNumber;

// The interpreter passes `and` and `or` their arguments only up to the one that decides.
constexpr auto kFunctions = std::to_array<Function>({
    {"and", 1, kAny, of_all<[](Values values) { return values.back(); }>},
    {"or", 1, kAny, of_all<[](Values values) { return values.back(); }>},
    {"not", 1, 1, of_all<[](Values values) { return !is_true(values[0]); }>},
    {"eq", 2, kAny, of_all<equals_any>},
    {"ne", 2, 2, of_all<[](Values pair) { return !equals_any(pair); }>},
    {"lt", 2, 2, of_all<is_less>},
    {"le", 2, 2, of_all<is_at_most>},
    {"gt", 2, 2, of_all<[](Values pair) { return !is_at_most(pair); }>},
    {"ge", 2, 2, of_all<[](Values pair) { return !is_less(pair); }>},
    {"len", 1, 1, of_all<[](Values values) { return length_of(values[0]); }>},
    {"index", 1, kAny,
     of_all<[](Values values) { return std::ranges::fold_left(values.subspan(1), values[0], element_at); }>},
    {"slice", 1, 3, of_all<slice>},
    {"print", 0, kAny, of_all<print_all>},
    {"println", 0, kAny, of_all<print_line>},
    {"printf", 1, kAny, of_all<[](Values values) { return print_formatted(as<Text>(values[0]), values.subspan(1)); }>},
    {"html", 0, kAny, of_all<html_escaped>},
    {"urlquery", 0, kAny, of_all<[](Values values) { return query_escaped(print_all(values)); }>},

    {"query", 1, 1,
     [](Values values, const Context& context) -> Value {
       return std::make_shared<const Samples>(context.query(as<Text>(values[0])));
     }},
    {"first", 1, 1, of_all<first_sample>},
    {"label", 2, 2, of_all<[](Values values) { return element_at(as<Sample>(values[1]).labels, values[0]); }>},
    {"value", 1, 1, of_all<[](Values values) { return as<Sample>(values[0]).value; }>},
    {"sortByLabel", 2, 2, of_all<sorted_by_label>},

    {"humanize", 1, 1, of_number<humanize>},
    {"humanize1024", 1, 1, of_number<humanize_1024>},
    {"humanizePercentage", 1, 1, of_number<humanize_percentage>},
    {"humanizeDuration", 1, 1, of_number<humanize_duration>},
    {"humanizeTimestamp", 1, 1, of_number<humanize_timestamp>},
    {"parseDuration", 1, 1, of_text<seconds_in>},
    {"now", 0, 0, [](Values, const Context& context) -> Value { return seconds(context.now); }},

    {"title", 1, 1, of_text<in_title_case>},
    {"toUpper", 1, 1, of_text<in_case<unicode::to_upper>>},
    {"toLower", 1, 1, of_text<in_case<unicode::to_lower>>},
    {"match", 2, 2, of_all<[](Values values) { return RE2::PartialMatch(as<Text>(values[1]), *regex_of(values[0])); }>},
    {"reReplaceAll", 3, 3, of_all<replace_all>},
    {"stripPort", 1, 1, of_text<[](const Text& address) { return host_and_port(address).first; }>},
    {"stripDomain", 1, 1, of_text<without_domain>},
    {"safeHtml", 1, 1, of_text<[](const Text& text) { return text; }>},
    {"urlQueryEscape", 1, 1, of_text<query_escaped>},
    {"graphLink", 1, 1, of_text<[](const Text& expression) { return page_link(expression, 0); }>},
    {"tableLink", 1, 1, of_text<table_link>},
    {"externalURL", 0, 0, [](Values, const Context& context) -> Value { return context.site.external_url; }},
    {"pathPrefix", 0, 0, [](Values, const Context& context) -> Value { return path_of(context.site.external_url); }},
});

}  // namespace

const Function* find_function(std::string_view name) {
  const auto* found = std::ranges::find(kFunctions, name, &Function::name);
  return found == kFunctions.end() ? nullptr : found;
}

}  // namespace templates
}  // namespace precis::rules
