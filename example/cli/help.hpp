// What --help prints.
#pragma once

#include <iostream>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>

#include "command_table.hpp"

namespace cli {

inline constexpr int help_column = 40;

inline void print_help(const std::vector<Command>& commands) {
  CLI::App app("Trains and fine-tunes language models. Options may be spelt with dashes or underscores.",
               "lathe");
  app.get_formatter()->column_width(help_column);
  app.add_flag("--version")->description("Print the version and exit");
  app.require_subcommand(1);
  for (const Command& command : commands) app.add_subcommand(command.name, command.summary);
  std::cout << app.help();
}

inline void print_help(const Command& command) {
  CLI::App app(command.summary, "lathe " + command.name);
  app.get_formatter()->column_width(help_column);
  app.get_help_ptr()->group(Setting().group);
  for (const Setting& setting : command.settings) {
    const std::string flag = setting.takes_bare_words ? setting.name : flag_of(setting.name);
    CLI::Option* option =
        setting.arity == Arity::none ? app.add_flag(flag) : app.add_option(flag)->type_name(setting.type);
    option->description(setting.help)->group(setting.group)->required(setting.is_required);
  }
  std::cout << app.help();
}

}  // namespace cli
