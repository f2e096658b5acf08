#pragma once

#include <CLI/CLI.hpp>

#include <functional>
#include <vector>

#include "base/error.h"
#include "base/size.h"
#include "base/time.h"

namespace precis::cli {

// Runs a command once its flags have been read. An invalid argument is wrong usage.
using Action = std::function<Result<void>()>;

// Each command's file defines one of these, which adds it to the program.
struct Command {
  using Declare = Action (*)(CLI::App& flags);

  Command(const char* command_name, const char* description, Declare declare_flags) noexcept
      : name(command_name), help(description), declare(declare_flags) {
    all().push_back(this);
  }
  static std::vector<const Command*>& all();

  const char* name;
  const char* help;
  Declare declare;
};

// A flag whose text `parse` turns into the target's value, or into nothing.
template <class Target, class Parse>
CLI::Option* add_parsed(CLI::App& command, const std::string& flag, Target& target, Parse parse,
                        const std::string& expected, const std::string& help) {
  const auto set = [&target, parse, flag, expected](const std::string& text) {
    target = parse(text);
    if (!target) throw CLI::ValidationError(flag, "'" + text + "' is not " + expected);
  };
  return command.add_option_function<std::string>(flag, set, help);
}

inline CLI::Option* add_duration(CLI::App& command, const std::string& flag, std::optional<Millis>& target,
                                 const std::string& help) {
  return add_parsed(command, flag, target, parse_duration, "a duration such as 0s, 500ms or 1h30m", help)
      ->type_name("DURATION");
}

inline CLI::Option* add_size(CLI::App& command, const std::string& flag, std::optional<std::uint64_t>& target,
                             const std::string& help) {
  return add_parsed(command, flag, target, parse_size, "a size such as 512MiB or 4GiB", help)->type_name("SIZE");
}

}  // namespace precis::cli
