#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/command.h"

// Each script is made from the flags as they are declared, so it cannot fall behind them.
namespace precis::cli {
namespace {

struct Argument {
  std::string flag;  // Empty for a positional one.
  std::string help;
  bool takes_value = false;
  bool takes_path = false;
  std::vector<std::string> choices{};
};

struct Subcommand {
  std::string name;
  std::string help;
  std::vector<Argument> arguments{};
};

Argument argument_of(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  Argument argument{.flag = option.get_lnames().empty() ? "" : "--" + option.get_lnames().front(),
                    .help = option.get_description(),
                    .takes_value = option.get_items_expected_max() > 0,
                    .takes_path = type.starts_with("FILE") || type.starts_with("DIR")};
  if (const std::size_t list = type.find('{'); list != std::string::npos) {
    argument.choices = absl::StrSplit(type.substr(list + 1, type.find('}') - list - 1), ',');
  }
  argument.takes_path |= argument.flag.empty() && argument.choices.empty();
  return argument;
}

std::vector<Subcommand> subcommands_of(const CLI::App& program) {
  std::vector<Subcommand> subcommands;
  for (const CLI::App* command : program.get_subcommands(nullptr)) {
    Subcommand& listed = subcommands.emplace_back(command->get_name(), command->get_description());
    for (const CLI::Option* option : command->get_options()) listed.arguments.push_back(argument_of(*option));
  }
  return subcommands;
}

std::string bash_script(const std::vector<Subcommand>& subcommands) {
  std::string names;
  std::string cases;
  for (const auto& [name, help, arguments] : subcommands) {
    names += name + ' ';
    std::string flags;
    std::string positional = "compopt -o default 2>/dev/null";
    for (const Argument& argument : arguments) {
      const std::string offer = argument.takes_path ? "compopt -o default 2>/dev/null"
                                                    : fmt::format("words='{}'", fmt::join(argument.choices, " "));
      if (argument.flag.empty()) {
        positional = offer;
        continue;
      }
      flags += argument.flag + ' ';
      if (argument.takes_value) cases += fmt::format("    {}:{}:*) {} ;;\n", name, argument.flag, offer);
    }
    cases += fmt::format("    {0}:*:-*) words='{1}' ;;\n    {0}:*) {2} ;;\n", name, flags, positional);
  }
  return fmt::format(R"(_precis() {{
  local words='' command=${{COMP_WORDS[1]}}
  ((COMP_CWORD > 1)) || command=''
  case $command:$3:$2 in
    :*) words='{}--help --version' ;;
{}  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$2")
}}
complete -F _precis precis
)",
                     names, cases);
}

std::string zsh_script(const std::vector<Subcommand>& subcommands) {
  const auto escaped = [](const std::string& help) {
    return absl::StrReplaceAll(help, {{"'", R"('\'')"}, {"[", "\\["}, {"]", "\\]"}, {":", "\\:"}});
  };
  std::string names;
  std::string cases;
  for (const auto& [name, help, arguments] : subcommands) {
    names += fmt::format("    '{}:{}'\n", name, escaped(help));
    cases += fmt::format("  {}) _arguments", name);
    std::string positional;
    for (const Argument& argument : arguments) {
      const std::string offer =
          argument.takes_path ? ":path:_files" : fmt::format(":value:({})", fmt::join(argument.choices, " "));
      if (argument.flag.empty()) {
        positional = fmt::format(" '*{}'", offer);
        continue;
      }
      cases +=
          fmt::format(" \\\n    '*{}[{}]{}'", argument.flag, escaped(argument.help), argument.takes_value ? offer : "");
    }
    cases += positional + " ;;\n";
  }
  return fmt::format(R"(#compdef precis
if ((CURRENT == 2)); then
  local -a subcommands=(
{}  )
  _describe command subcommands
  return
fi
shift words
((CURRENT--))
case $words[1] in
{}esac
)",
                     names, cases);
}

std::string fish_script(const std::vector<Subcommand>& subcommands) {
  const auto escaped = [](const std::string& help) {
    return absl::StrReplaceAll(help, {{"\\", "\\\\"}, {"'", "\\'"}});
  };
  std::string script;
  for (const auto& [name, help, arguments] : subcommands) {
    script += fmt::format("complete -c precis -f -n __fish_use_subcommand -a {} -d '{}'\n", name, escaped(help));
    for (const Argument& argument : arguments) {
      if (argument.flag.empty() && argument.takes_path) continue;
      script += fmt::format("complete -c precis -n '__fish_seen_subcommand_from {}'", name);
      if (!argument.flag.empty()) script += " -l " + argument.flag.substr(2) + (argument.takes_value ? " -r" : "");
      if (argument.takes_value && !argument.takes_path)
        script += fmt::format(" -f -a '{}'", fmt::join(argument.choices, " "));
      script += fmt::format(" -d '{}'\n", escaped(argument.help));
    }
  }
  return script;
}

const Command kCompletion("completion", "Print a shell's completion script", [](CLI::App& flags) -> Action {
  const auto shell = std::make_shared<std::string>();
  flags.add_option("SHELL", *shell, "The shell")->check(CLI::IsMember({"bash", "zsh", "fish"}))->required();
  return [shell, &flags] {
    const auto script = *shell == "bash" ? bash_script : (*shell == "zsh" ? zsh_script : fish_script);
    fmt::print("{}", script(subcommands_of(*flags.get_parent())));
    return Result<void>();
  };
});

}  // namespace
}  // namespace precis::cli
