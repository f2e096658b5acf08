#include "rules/template_value.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <array>
#include <cmath>
#include <optional>

#include "base/overloaded.h"
#include "promql/number_format.h"
#include "rules/unicode.h"

namespace precis::rules::templates {
namespace {

constexpr std::size_t kWidthLimit = 1000;

// One directive of a format, such as %-8.2f.
struct Directive {
  std::string flags{};
  std::size_t width = 0;
  std::optional<std::size_t> precision{};
  std::string verb = "v";  // Empty if the format ends before it.

  bool has(char flag) const { return flags.contains(flag); }
};

std::size_t take_number(std::string_view& format) {
  std::size_t number = 0;
  for (; !format.empty() && absl::ascii_isdigit(format.front()); format.remove_prefix(1)) {
    number = (10 * number) + static_cast<std::size_t>(format.front() - '0');
    if (number > kWidthLimit) refuse(fmt::format("printf's width or precision is over {}", kWidthLimit));
  }
  return number;
}

// From just after the percent sign.
Directive take_directive(std::string_view& format) {
  Directive directive{.flags = std::string(format.substr(0, format.find_first_not_of("+-0 ")))};
  format.remove_prefix(directive.flags.size());
  directive.width = take_number(format);
  if (format.size() > 1 && format.front() == '.') {
    format.remove_prefix(1);
    directive.precision = take_number(format);
  }
  directive.verb = unicode::encode(unicode::decode(format.substr(0, 4)).substr(0, 1));
  format.remove_prefix(std::min(directive.verb.size(), format.size()));
  if (directive.verb == "v") std::erase(directive.flags, '+');  // There it asks for the names of fields.
  if (!directive.verb.empty() && std::string_view("#*[bcoOpTUwxX").contains(directive.verb)) {
    refuse(fmt::format("printf's '%{}' is not supported", directive.verb));
  }
  return directive;
}

std::string padded(std::string text, const Directive& directive, char filler) {
  if (directive.width == 0) return text;
  const std::size_t missing = directive.width - std::min(directive.width, unicode::decode(text).size());
  return directive.has('-') ? text.append(missing, ' ') : text.insert(0, missing, filler);
}

std::string padded(std::string text, const Directive& directive) {
  return padded(std::move(text), directive, directive.has('0') ? '0' : ' ');
}

// Zeros go between the sign and the digits.
std::string with_sign(bool is_negative, const std::string& digits, Directive directive, bool may_have_zeros) {
  std::string sign = directive.has(' ') ? " " : "";
  if (directive.has('+')) sign = "+";
  if (is_negative) sign = "-";
  if (!may_have_zeros || !directive.has('0')) return padded(sign + digits, directive, ' ');
  directive.width -= std::min(directive.width, sign.size());
  return sign + padded(digits, directive);
}

std::string shortest_digits(double size) {
  if (size == 0 || (size >= 1e-4 && size < 1e6)) return promql::format_plain(size);
  std::array<char, promql::kLongestSampleText> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), size, std::chars_format::scientific).ptr};
}

std::string format_float(double number, const Directive& directive) {
  if (std::isnan(number)) return with_sign(false, "NaN", directive, false);
  if (std::isinf(number)) {
    const bool shows_plus = number > 0 && (!directive.has(' ') || directive.has('+'));
    return shows_plus ? padded("+Inf", directive, ' ') : with_sign(number < 0, "Inf", directive, false);
  }
  const double size = std::abs(number);
  const std::size_t precision = directive.precision.value_or(6);
  std::string digits;
  switch (absl::ascii_tolower(directive.verb.front())) {
    case 'f': digits = fmt::format("{:.{}f}", size, precision); break;
    case 'e': digits = fmt::format("{:.{}e}", size, precision); break;
    default: digits = directive.precision ? fmt::format("{:.{}g}", size, precision) : shortest_digits(size);
  }
  if (absl::ascii_isupper(directive.verb.front())) absl::AsciiStrToUpper(&digits);
  return with_sign(std::signbit(number), digits, directive, true);
}

std::string format_integer(std::int64_t number, const Directive& directive) {
  if (number == 0 && directive.precision == 0) return padded("", directive, ' ');
  const std::string text = std::to_string(number);
  const std::string digits = fmt::format("{:0>{}}", text.substr(number < 0 ? 1 : 0), directive.precision.value_or(0));
  return with_sign(number < 0, digits, directive, !directive.precision);
}

std::string quoted(std::u32string_view letters, bool only_ascii) {
  constexpr std::u32string_view kEscaped = U"\a\b\f\n\r\t\v\\\"";
  constexpr std::string_view kEscapes = "abfnrtv\\\"";
  std::string text = "\"";
  for (const char32_t letter : letters) {
    const auto code = static_cast<std::uint32_t>(letter);
    if (const std::size_t escape = kEscaped.find(letter); escape != std::u32string_view::npos) {
      text.append(1, '\\').append(1, kEscapes[escape]);
    } else if (unicode::is_printable(letter) && (code < 0x80 || !only_ascii)) {
      text += unicode::encode({&letter, 1});
    } else if (code < 0x80) {
      text += fmt::format("\\x{:02x}", code);
    } else {
      text += code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
    }
  }
  return text + '"';
}

std::string format_text(const std::string& text, const Directive& directive) {
  if (!directive.precision && directive.verb != "q") return padded(text, directive);
  const std::u32string letters = unicode::decode(text).substr(0, directive.precision.value_or(text.size()));
  return padded(directive.verb == "q" ? quoted(letters, directive.has('+')) : unicode::encode(letters), directive);
}

std::string format_value(const Value& value, const Directive& directive) {
  // Go marks a verb that does not fit, and goes on.
  const auto for_verbs = [&](std::string_view verbs, const auto& format) {
    if (verbs.contains(directive.verb)) return format();
    Directive plain = directive;
    plain.verb = "v";
    return fmt::format("%!{}({}={})", directive.verb, type_name(value), format_value(value, plain));
  };
  const auto unprintable = [&]() -> std::string { refuse(fmt::format("cannot print {}", type_name(value))); };
  return std::visit(
      Overloaded{
          [&](bool flag) { return for_verbs("vt", [&] { return padded(flag ? "true" : "false", directive); }); },
          [&](std::int64_t number) {
            if (directive.verb == "q") refuse("printf's 'q' is not supported for an integer");
            return for_verbs("vd", [&] { return format_integer(number, directive); });
          },
          [&](double number) { return for_verbs("veEfFgG", [&] { return format_float(number, directive); }); },
          [&](const std::string& text) { return for_verbs("vsq", [&] { return format_text(text, directive); }); },
          [&](const promql::Labels& labels) {
            std::string text;
            for (const auto [name, label] : labels) {
              append(text, fmt::format("{}{}:{}", text.empty() ? "" : " ", format_value(std::string(name), directive),
                                       format_value(std::string(label), directive)));
            }
            return "map[" + text + "]";
          },
          [&](const Sample& sample) {
            return fmt::format("&{{{} {}}}", format_value(sample.labels, directive),
                               format_value(sample.value, directive));
          },
          [&](const Vector& samples) { return samples->empty() ? std::string("[]") : unprintable(); },
          [&](Root) { return unprintable(); },
      },
      value);
}

}  // namespace

void refuse(std::string cause) { fail(ErrorCode::InvalidArgument, std::move(cause)); }

std::string_view type_name(const Value& value) {
  constexpr std::array<std::string_view, std::variant_size_v<Value>> kNames{
      "the alert", "bool", "int", "float64", "string", "map[string]string", "a sample", "a query's result"};
  return kNames.at(value.index());
}

bool is_true(const Value& value) {
  return std::visit(Overloaded{
                        [](bool flag) { return flag; },
                        [](std::int64_t number) { return number != 0; },
                        [](double number) { return number != 0; },
                        [](const std::string& text) { return !text.empty(); },
                        [](const promql::Labels& labels) { return !labels.bytes().empty(); },
                        [](const Vector& samples) { return !samples->empty(); },
                        [](const Sample&) { return true; },
                        [](Root) { return true; },
                    },
                    value);
}

void append(std::string& text, std::string_view more) {
  if (text.size() + more.size() > kTextBytesLimit) fail(ErrorCode::TooLarge, "a text grows past 1 MiB");
  text += more;
}

std::string print(const Value& value) { return format_value(value, {}); }

std::string print_formatted(std::string_view format, Values values) {
  std::string text;
  for (std::size_t mark = 0; (mark = format.find('%')) != std::string_view::npos;) {
    append(text, format.substr(0, mark));
    format.remove_prefix(mark + 1);
    const Directive directive = take_directive(format);
    if (directive.verb.empty() || directive.verb == "%") {
      append(text, directive.verb.empty() ? "%!(NOVERB)" : "%");
    } else if (values.empty()) {
      append(text, "%!" + directive.verb + "(MISSING)");
    } else {
      append(text, format_value(values.front(), directive));
      values = values.subspan(1);
    }
  }
  append(text, format);
  for (const Value& extra : values) {
    append(text, fmt::format("{}{}={}", &extra == values.data() ? "%!(EXTRA " : ", ", type_name(extra), print(extra)));
  }
  return values.empty() ? text : text + ')';
}

void check_format(std::string_view format) { print_formatted(format, {}); }

}  // namespace precis::rules::templates
