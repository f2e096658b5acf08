#include "postgres/conversation.h"

#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <ranges>

#include "postgres/parameters.h"
#include "sql/script.h"

namespace precis::postgres {
namespace {

using Verb = Command::Verb;

constexpr std::size_t kMostHeldBytes = sql::kMostResultBytes;
constexpr std::size_t kMostHeld = 4096;
constexpr int kMostInferredAlone = 32;
constexpr std::uint64_t kAllRows = std::numeric_limits<std::uint64_t>::max();
constexpr std::uint32_t kUnknownOid = 705;

struct Prepared {
  std::string text;
  Command command;
  std::vector<std::optional<WireType>> parameters{};
  bool inferred = false;
  std::optional<Fields> described{};  // What the client has last been told of its result.
};

struct Portal {
  std::shared_ptr<Prepared> statement;
  std::string text;  // With its parameters' values.
  Formats formats{};
  bool outlasts_transaction = false;
  bool described = false;
  std::optional<Rows> rows{};
  std::optional<std::string> tag{};  // Once a command has run.
};

std::vector<sql::Statement> statements_in(std::string_view script) {
  Result<std::vector<sql::Statement>> statements = attempt([&] { return sql::split_statements(script); });
  if (!statements) refuse(state::kSyntax, statements.error().message);
  if (statements->empty()) statements->emplace_back();
  return *std::move(statements);
}

// A client that was told other types would misread the values. DuckDB's date_trunc gives a DATE or a TIMESTAMP by the
// value of its first argument, and the one can be sent as the other.
void conform(Fields& actual, const Fields& described) {
  const auto fits = [](Field& own, const Field& told) {
    const bool widens = own.type.item->oid == Oid::Date && told.type.item->oid == Oid::Timestamp;
    if (widens) own.type.item = told.type.item;
    return own.type.oid() == told.type.oid();
  };
  bool all_fit = actual.size() == described.size();
  for (auto [own, told] : std::views::zip(actual, described)) all_fit &= fits(own, told);
  if (!all_fit) refuse(state::kUnsupported, "cached plan must not change result type");
}

class Conversation {
 public:
  Conversation(Wire& wire, Backend& backend) : wire_(wire), backend_(backend) {}

  void run(const std::function<void(bool)>& idle) {
    announce_ready();
    for (bool skipping = false, waiting = true;;) {
      idle(waiting);
      const Message message = wire_.receive(sql::kMostSqlBytes);
      idle(false);
      if (waiting) backend_.begin_request();
      if (message.type == 'X') return;
      if (!std::string_view("QPBDECSHFdcf").contains(message.type)) {
        refuse(state::kProtocolViolation, fmt::format("there is no message of type {}", int{message.type}));
      }
      // After an error in the extended protocol, all up to the next Sync is ignored.
      if (message.type == 'S') skipping = false;
      waiting = !skipping && std::string_view("QSF").contains(message.type);
      try {
        if (!skipping) handle(message);
      } catch (const Refusal& refusal) {
        wire_.report("ERROR", refusal.code, refusal.message);
        wire_.flush();
        backend_.note_error();
        skipping = !waiting;
      }
      if (waiting) announce_ready();
    }
  }

 private:
  void handle(const Message& message) {
    if (message.too_long) refuse(state::kPastLimit, "the SQL or its parameters are longer than 4 MiB");
    Reader reader(message.body);
    switch (message.type) {
      case 'Q': return query(reader.text());
      case 'P': return parse(reader);
      case 'B': return bind(reader);
      case 'D': return describe(reader);
      case 'E': return execute(reader);
      case 'C': return close(reader);
      case 'H': return wire_.flush();
      case 'F': refuse(state::kUnsupported, "precis has no function calls outside SQL");
      default: return;  // A Sync, or what is left of a COPY that was refused.
    }
  }

  void announce_ready() {
    if (backend_.status() == 'I') close_portals_of_transaction();
    for (Settings::Entry& entry : backend_.settings().all()) {
      if (!entry.reported) continue;
      const auto [told, is_new] = reported_.try_emplace(entry.name, entry.value);
      if (!is_new && std::exchange(told->second, entry.value) == entry.value) continue;
      std::string body;
      put_text(body, entry.name);
      put_text(body, entry.value);
      wire_.send('S', body);
    }
    wire_.send('Z', std::string(1, backend_.status()));
    wire_.flush();
  }

  void close_portals_of_transaction() {
    std::erase_if(portals_, [](const auto& open) { return !open.second->outlasts_transaction; });
  }

  // What is left of the connection's memory.
  std::size_t room() const {
    std::size_t held = 0;
    for (const auto& statement : statements_ | std::views::values) {
      held += statement->text.size() + (statement->parameters.size() * sizeof(statement->parameters[0]));
    }
    for (const auto& portal : portals_ | std::views::values) {
      held += portal->statement->text.size() + portal->text.size() + (portal->rows ? portal->rows->bytes() : 0);
    }
    return kMostHeldBytes - std::min(held, kMostHeldBytes);
  }

  template <class Held>
  void hold(std::map<std::string, Held>& all, const std::string& name, Held one, const char* code_if_taken) {
    if (!name.empty() && all.contains(name)) refuse(code_if_taken, fmt::format("\"{}\" already exists", name));
    constexpr std::size_t kLongestName = 1000;
    if (name.size() > kLongestName) refuse(state::kPastLimit, fmt::format("a name has at most {} bytes", kLongestName));
    if (!name.empty() && (all.size() >= kMostHeld || room() == 0)) {
      refuse(state::kPastLimit,
             fmt::format("a connection holds at most {} prepared statements and cursors each, and 256 MiB", kMostHeld));
    }
    all[name] = std::move(one);
  }

  std::shared_ptr<Prepared> statement_named(const std::string& name) const {
    const auto found = statements_.find(name);
    if (found != statements_.end()) return found->second;
    refuse(state::kNoStatement, fmt::format("prepared statement \"{}\" does not exist", name));
  }

  std::shared_ptr<Portal> portal_named(const std::string& name) const {
    const auto found = portals_.find(name);
    if (found != portals_.end()) return found->second;
    refuse(state::kNoPortal, fmt::format("cursor or portal \"{}\" does not exist", name));
  }

  void query(const std::string& script) {
    statements_.erase("");
    portals_.erase("");
    for (const sql::Statement& statement : statements_in(script)) {
      if (count_parameters(statement.text) > 0) refuse(state::kNoParameter, "a simple query has no parameters");
      Portal portal{std::make_shared<Prepared>(statement.text, parse_command(statement.text)), statement.text};
      if (portal.statement->command.gives_rows()) describe(portal);
      execute(portal, kAllRows);
    }
  }

  void parse(Reader& reader) {
    const std::string name = reader.text();
    if (name.empty()) statements_.erase(name);
    const std::vector<sql::Statement> parts = statements_in(reader.text());
    if (parts.size() > 1) refuse(state::kSyntax, "cannot insert multiple commands into a prepared statement");
    const auto statement = std::make_shared<Prepared>(parts[0].text, parse_command(parts[0].text));
    backend_.require_unfailed(statement->command);
    for (auto count = reader.number<std::uint16_t>(); count > 0; --count) {
      const auto oid = reader.number<std::uint32_t>();
      if (statement->parameters.emplace_back(wire_type_numbered(oid)) || oid == 0 || oid == kUnknownOid) continue;
      refuse(state::kUnsupported, fmt::format("precis has no type with the OID {}; send that parameter as text", oid));
    }
    const std::size_t used = count_parameters(statement->text);
    if (used > 0 && statement->command.verb != Verb::Sql && statement->command.verb != Verb::Declare) {
      refuse(state::kSyntax, statement->command.tag + " takes no parameters");
    }
    statement->parameters.resize(std::max(statement->parameters.size(), used));
    hold(statements_, name, statement, state::kStatementExists);
    wire_.send('1');
  }

  static const std::string& query_of(const Prepared& statement) {
    return statement.command.verb == Verb::Declare ? *statement.command.value : statement.text;
  }

  // Those that the client has left open take the types of their places.
  void infer_parameters(Prepared& statement) {
    if (statement.inferred) return;
    auto& parameters = statement.parameters;
    take_types_of_casts(statement.text, parameters);
    const auto open = [&] { return std::ranges::count(parameters, false, &std::optional<WireType>::has_value); };
    const auto infer = [&](std::optional<std::size_t> only) {
      std::vector<Argument> samples;
      for (const std::optional<WireType>& type : parameters) {
        const bool asked = !type && only.value_or(samples.size()) == samples.size();
        samples.emplace_back(sample_of(type)).stays_open = asked;
      }
      for (const auto& [number, name] : backend_.parameter_types(with_arguments(query_of(statement), samples))) {
        // Postgres's types end at microseconds. Left as text, the value is cast by DuckDB itself.
        if (!name.ends_with("_NS")) parameters.at(number - 1) = wire_type_of(name);
      }
    };
    const auto at_first = open();
    if (at_first > 0) infer({});
    // DuckDB stops at the first one whose type it cannot settle.
    if (at_first > 1 && open() <= kMostInferredAlone) {
      for (std::size_t place = 0; place < parameters.size(); ++place) {
        if (!parameters[place]) infer(place);
      }
    }
    statement.inferred = true;
  }

  void bind(Reader& reader) {
    const std::string name = reader.text();
    const std::shared_ptr<Prepared> statement = statement_named(reader.text());
    backend_.require_unfailed(statement->command);
    const Formats formats(reader);
    const std::size_t count = reader.number<std::uint16_t>();
    if (count != statement->parameters.size()) {
      refuse(state::kProtocolViolation,
             fmt::format("{} parameters were given, and the statement takes {}", count, statement->parameters.size()));
    }
    formats.require_fit(count);
    infer_parameters(*statement);
    std::vector<Argument> arguments;
    for (const std::optional<WireType>& type : statement->parameters) {
      Argument& argument = arguments.emplace_back(type, formats.binary(arguments.size()));
      const auto length = reader.number<std::int32_t>();
      if (length >= 0) argument.bytes = reader.bytes(static_cast<std::size_t>(length));
    }
    hold(portals_, name,
         std::make_shared<Portal>(statement, with_arguments(query_of(*statement), arguments), Formats(reader)),
         state::kPortalExists);
    wire_.send('2');
  }

  void describe(Reader& reader) {
    const char kind = reader.bytes(1)[0];
    reader.require(kind == 'S' || kind == 'P');
    kind == 'S' ? describe(*statement_named(reader.text())) : describe(*portal_named(reader.text()));
  }

  void describe(Prepared& statement) {
    backend_.require_unfailed(statement.command);
    infer_parameters(statement);
    statement.described = fields_for(statement);
    std::string body;
    put<std::int16_t>(body, statement.parameters.size());
    for (const auto& type : statement.parameters) put<std::int32_t>(body, type.value_or(wire_type_of("VARCHAR")).oid());
    wire_.send('t', body);
    send_description(wire_, *statement.described, {});
  }

  Fields fields_for(const Prepared& statement) {
    const Command& command = statement.command;
    if (command.verb == Verb::Fetch) return rows_of(*portal_named(command.name)).fields;
    if (command.verb == Verb::Show) {
      Rows rows(kMostHeldBytes);
      backend_.show(command.name, rows);
      return rows.fields;
    }
    if (command.verb != Verb::Sql) return {};
    const auto described_with = [&](const std::optional<WireType>& for_unknown) {
      std::vector<Argument> samples;
      for (const auto& type : statement.parameters) samples.push_back(sample_of(type ? type : for_unknown));
      return backend_.describe(with_arguments(statement.text, samples));
    };
    try {
      return described_with(wire_type_of("VARCHAR"));
    } catch (const Refusal&) {
      return described_with(std::nullopt);
    }
  }

  // A query runs as soon as its portal is described, which spares binding it twice.
  void describe(Portal& portal) {
    backend_.require_unfailed(portal.statement->command);
    const Fields fields = portal.statement->command.gives_rows() ? rows_of(portal).fields : Fields();
    send_description(wire_, fields, portal.formats);
    portal.described = true;
    portal.statement->described = fields;
  }

  Rows& rows_of(Portal& portal) {
    const Command& command = portal.statement->command;
    if (command.verb == Verb::Fetch) {
      Portal& cursor = *portal_named(command.name);
      if (cursor.statement->command.verb != Verb::Sql) refuse(state::kNoPortal, command.name + " is no cursor");
      return rows_of(cursor);
    }
    if (portal.rows) return *portal.rows;
    Rows rows(room());
    if (command.verb == Verb::Show) backend_.run(command);
    command.verb == Verb::Show ? backend_.show(command.name, rows) : backend_.run(portal.text, command, rows);
    const bool estimated = rows.execution && rows.execution->accuracy != "exact";
    if (estimated) notify("the answer is approximate: " + rows.execution->accuracy);
    if (!rows.done.empty()) notify(rows.done);
    return portal.rows.emplace(std::move(rows));
  }

  void notify(const std::string& message) {
    const std::string& least = backend_.settings().get("client_min_messages");
    if (least != "warning" && least != "error") wire_.report("NOTICE", state::kNotice, message);
  }

  void execute(Reader& reader) {
    const std::shared_ptr<Portal> portal = portal_named(reader.text());
    const auto most = reader.number<std::int32_t>();
    execute(*portal, most > 0 ? static_cast<std::uint64_t>(most) : kAllRows);
  }

  void execute(Portal& portal, std::uint64_t most) {
    const Command& command = portal.statement->command;
    backend_.require_unfailed(command);
    if (command.verb == Verb::Empty) return wire_.send('I');
    if (!command.gives_rows()) {
      if (!portal.tag) portal.tag = run_command(portal);
      return complete(*portal.tag);
    }
    Rows& rows = rows_of(portal);
    if (!portal.described && portal.statement->described) conform(rows.fields, *portal.statement->described);
    portal.described = true;
    const bool fetches = command.verb == Verb::Fetch;
    const std::uint64_t sent = rows.send(wire_, portal.formats, fetches ? command.rows : most);
    if (!fetches && !rows.exhausted()) return wire_.send('s');
    complete(command.verb == Verb::Show ? command.tag : fmt::format("{} {}", command.tag, sent));
  }

  void complete(const std::string& tag) { wire_.send('C', tag + '\0'); }

  std::string run_command(Portal& portal) {
    const Command& command = portal.statement->command;
    std::string tag = backend_.run(command);
    switch (command.verb) {
      case Verb::Definition: rows_of(portal); break;
      case Verb::Declare: declare(command, portal.statement->parameters.empty() ? *command.value : portal.text); break;
      case Verb::Commit:
      case Verb::Rollback: close_portals_of_transaction(); break;
      case Verb::Discard:
        portals_.clear();
        statements_.clear();
        break;
      case Verb::Deallocate:
        if (!command.name.empty()) statement_named(command.name);
        std::erase_if(statements_,
                      [&](const auto& held) { return command.name.empty() || held.first == command.name; });
        break;
      case Verb::Close:
        if (!command.name.empty()) portal_named(command.name);
        std::erase_if(portals_, [&](const auto& held) { return command.name.empty() || held.first == command.name; });
        break;
      default: break;
    }
    return tag;
  }

  void declare(const Command& command, const std::string& query) {
    if (command.local && backend_.status() == 'I') {
      refuse(state::kNoTransaction, "DECLARE CURSOR can only be used in transaction blocks");
    }
    const auto cursor = std::make_shared<Portal>(std::make_shared<Prepared>("", parse_command(query)), query, Formats(),
                                                 !command.local);
    rows_of(*cursor);
    hold(portals_, command.name, cursor, state::kPortalExists);
  }

  void close(Reader& reader) {
    const char kind = reader.bytes(1)[0];
    reader.require(kind == 'S' || kind == 'P');
    kind == 'S' ? statements_.erase(reader.text()) : portals_.erase(reader.text());
    wire_.send('3');
  }

  Wire& wire_;
  Backend& backend_;
  std::map<std::string, std::shared_ptr<Prepared>> statements_;
  std::map<std::string, std::shared_ptr<Portal>> portals_;
  std::map<std::string_view, std::string> reported_;
};

}  // namespace

void converse(Wire& wire, Backend& backend, const std::function<void(bool)>& idle) {
  Conversation(wire, backend).run(idle);
}

}  // namespace precis::postgres
