#include "postgres/catalog.h"

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>
#include <fmt/format.h>

#include <algorithm>

#include "postgres/relations.h"
#include "postgres/types.h"
#include "sql/tokens.h"
#include "tables/sql_text.h"

namespace precis::postgres {
namespace {

using sql::Token;
using sql::Words;
using tables::quoted_text;

std::string lower_name(const Token& token) { return absl::AsciiStrToLower(token.name().value_or("")); }

bool is_one_of(const Token& token, std::initializer_list<std::string_view> keywords) {
  return std::ranges::any_of(keywords, [&](std::string_view keyword) { return token.is(keyword); });
}

// One pass over a statement's tokens.
class Translation {
 public:
  Translation(std::string_view statement, const Context& context) : context_(context), words_(statement) {
    for (Words scan(statement); !scan.at_end();) {
      const std::string name = lower_name(scan.next());
      asks_catalog_ |= name == "pg_catalog" || name == "information_schema" || names_relation(name);
    }
  }

  std::string run() && {
    for (;;) {
      const std::string_view before = words_.rest();
      const Token token = words_.next();
      text_ += before.substr(0, before.size() - words_.rest().size() - token.text.size());
      if (token.text.empty()) break;
      if (token.is(".") || previous_.is(".") || previous_.is("as") || !replace(token)) text_ += token.text;
      if (!token.is("pg_catalog")) previous_ = token;
    }
    return relations_.empty() ? std::move(text_) : with_definitions();
  }

 private:
  // A table of the same name comes first.
  bool names_relation(const std::string& name) const {
    return is_relation("pg_catalog", name) && !context_.snapshot()->find(name);
  }

  // Says whether it has written something in the place of the token.
  bool replace(const Token& token) {
    const std::string name = lower_name(token);
    const bool qualified = std::exchange(after_schema_, name == "pg_catalog" && words_.take({"."}));
    if (after_schema_) return true;
    if (token.kind == Token::Kind::Word && replace_value(name)) return true;
    // The database goes by whatever name the client gave it.
    if (Words ahead = words_; token.name() == context_.database && ahead.take({"."}) &&
                              lower_name(ahead.next()) == "main" && ahead.peek().is(".")) {
      return write(words_, "memory");
    }
    if (!asks_catalog_) return false;
    if (qualified ? is_relation("pg_catalog", name) : names_relation(name)) {
      relations_.insert(name);
      words_.take({"(", ")"});
    }
    if (Words ahead = words_; name == "information_schema" && ahead.take({"."})) {
      if (ahead.peek().text.starts_with("_pg_")) return write(ahead, "");
      const std::string relation = lower_name(ahead.next());
      if (!is_relation(name, relation)) return false;
      relations_.insert(relation);
      return write(ahead, tables::quoted_name(relation));
    }
    return replace_syntax(token);
  }

  bool write(Words after, const std::string& text) {
    words_ = after;
    text_ += text;
    return true;
  }

  std::optional<std::string> take_value(const std::string& name, Words& ahead) const {
    if (name == "current_user" || name == "session_user" || name == "current_role") {
      ahead.take({"(", ")"});
      return quoted_text(context_.settings.get("session_authorization"));
    }
    if (name == "current_catalog" || (name == "current_database" && ahead.take({"(", ")"}))) {
      ahead.take({"(", ")"});
      return quoted_text(context_.database);
    }
    if (name == "pg_backend_pid" && ahead.take({"(", ")"}))
      return fmt::format("CAST({} AS INTEGER)", context_.process_id);
    if (name == "version" && ahead.take({"(", ")"})) {
      return quoted_text("PostgreSQL " + context_.settings.get("server_version"));
    }
    if (name != "current_setting" || !ahead.take({"("})) return std::nullopt;
    const std::optional<std::string> setting = ahead.next().plain_text();
    const bool may_be_missing = ahead.take({",", "true"});
    if (!setting || !ahead.take({")"})) return std::nullopt;
    const std::string key = absl::AsciiStrToLower(*setting);
    return may_be_missing && !Settings::knows(key) ? "NULL::TEXT" : quoted_text(context_.settings.get(key));
  }

  bool replace_value(const std::string& name) {
    Words ahead = words_;
    const std::optional<std::string> value = take_value(name, ahead);
    if (!value) return false;
    // Where it is plainly a column of the result, that keeps its name.
    const bool is_column = (previous_.is("select") || (previous_.is(",") && ahead.at_end())) &&
                           (ahead.at_end() || is_one_of(ahead.peek(), {",", "from"}));
    return write(ahead, '(' + *value + ')' + (is_column ? " AS " + tables::quoted_name(name) : ""));
  }

  static bool take_cast(Words& ahead, std::string_view type) {
    return ahead.take({":", ":", type}) || ahead.take({":", ":", "pg_catalog", ".", type});
  }

  // What queries of the catalog use, and DuckDB lacks or reads otherwise.
  bool replace_syntax(const Token& token) {
    Words ahead = words_;
    if (token.is("operator") && ahead.take({"(", "pg_catalog", ".", "~", ")"})) {
      matches_pattern_ = true;
      return write(ahead, "~");
    }
    if (token.is("collate") && ahead.take({"pg_catalog", "."})) {
      ahead.next();
      return write(ahead, "");
    }
    if (text_.ends_with("::") && is_one_of(token, {"regclass", "regtype", "regproc", "regnamespace", "name"})) {
      return write(ahead, "TEXT");
    }
    const std::optional<std::string> text = token.plain_text();
    if (!text) return false;
    // Postgres's ~ finds a match anywhere.
    if (std::exchange(matches_pattern_, false) || previous_.is("~")) {
      return write(ahead, quoted_text("(?s).*(?:" + *text + ").*"));
    }
    if (text->starts_with('{') && ahead.take({":", ":", "text", "[", "]"})) {
      return write(ahead, fmt::format("string_split(trim({}, '{{}}'), ',')", token.text));
    }
    if (take_cast(ahead, "regproc")) return write(ahead, quoted_text(absl::StripPrefix(*text, "pg_catalog.")));
    if (!take_cast(ahead, "regclass")) return false;
    Words parts(*text);
    std::string table = lower_name(parts.next());
    while (parts.take({"."})) table = lower_name(parts.next());
    return write(ahead, std::to_string(oid_of_table(table)));
  }

  std::string with_definitions() const {
    Words words(text_);
    words.take({"explain"});
    const bool has_own = words.take({"with"});
    words.take({"recursive"});
    return fmt::format("{}{} {}{} {}", text_.substr(0, text_.size() - words.rest().size()), has_own ? "" : " WITH",
                       define_relations(relations_, context_), has_own ? "," : "", words.rest());
  }

  const Context& context_;
  Words words_;
  Token previous_{Token::Kind::Other, ""};
  bool asks_catalog_ = false;
  bool after_schema_ = false;
  bool matches_pattern_ = false;
  std::set<std::string> relations_;
  std::string text_;
};

}  // namespace

std::string catalog_functions() {
  std::string names;
  std::string numbers;
  for (const Type& type : all_types()) {
    const std::uint32_t oid = WireType{&type}.oid();
    names += fmt::format(" WHEN {0} THEN '{2}' WHEN {1} THEN '{2}[]'", oid, type.array_oid, type.sql_name);
    numbers += fmt::format(" WHEN name IN ('{}', '{}') THEN {}", type.name, type.sql_name, oid);
  }
  const std::vector<std::string> definitions{
      fmt::format("format_type(id, modifier) AS regexp_replace(CASE id{} END, 'numeric', 'numeric' || "
                  "if(modifier >= 0, '(' || (modifier >> 16) || ',' || ((modifier - 4) & 255) || ')', ''))",
                  names),
      fmt::format("to_regtype(name) AS CASE{} END", numbers),
      "array_upper(list, dimension) AS nullif(len(list), 0)",
      "array_lower(list, dimension) AS if(len(list) > 0, 1, NULL)",
      "quote_ident(name) AS if(name ~ '[a-z_][a-z0-9_]*', name, '\"' || replace(name, '\"', '\"\"') || '\"')",
      "obj_description(id) AS NULL::TEXT, (id, relation) AS NULL::TEXT",
      "col_description(id, place) AS NULL::TEXT",
      "shobj_description(id, relation) AS NULL::TEXT",
      "pg_get_expr(tree, id) AS NULL::TEXT, (tree, id, pretty) AS NULL::TEXT",
      "pg_get_constraintdef(id) AS NULL::TEXT, (id, pretty) AS NULL::TEXT",
      "pg_get_indexdef(id) AS NULL::TEXT, (id, place, pretty) AS NULL::TEXT",
      "pg_get_serial_sequence(relation, name) AS NULL::TEXT",
      "pg_get_statisticsobjdef_columns(id) AS NULL::TEXT",
      "pg_partition_ancestors(id) AS NULL::INTEGER",
      "_pg_expandarray(list) AS {x: list[1], n: 1}",
      "pg_table_size(id) AS NULL::BIGINT",
      "pg_total_relation_size(id) AS NULL::BIGINT",
      "pg_get_function_result(id) AS NULL::TEXT",
      "pg_get_function_arguments(id) AS NULL::TEXT",
      "pg_get_partkeydef(id) AS NULL::TEXT",
      "pg_get_userbyid(id) AS 'precis'",
      "pg_encoding_to_char(id) AS 'UTF8'",
      "pg_relation_is_publishable(id) AS false",
      "pg_is_in_recovery() AS false",
      "pg_advisory_unlock_all() AS NULL::TEXT",
  };
  return "CREATE TEMP MACRO " + tables::join(definitions, "; CREATE TEMP MACRO ");
}

std::string with_catalog(std::string_view statement, const Context& context) {
  return Translation(statement, context).run();
}

}  // namespace precis::postgres
