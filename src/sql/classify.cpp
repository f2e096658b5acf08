#include "sql/classify.h"

#include <duckdb/catalog/catalog_entry.hpp>
#include <duckdb/parser/expression/cast_expression.hpp>
#include <duckdb/parser/expression/constant_expression.hpp>
#include <duckdb/parser/expression/subquery_expression.hpp>
#include <duckdb/parser/parsed_data/create_index_info.hpp>
#include <duckdb/parser/parsed_data/create_table_info.hpp>
#include <duckdb/parser/parsed_expression_iterator.hpp>
#include <duckdb/parser/statement/alter_statement.hpp>
#include <duckdb/parser/statement/copy_statement.hpp>
#include <duckdb/parser/statement/create_statement.hpp>
#include <duckdb/parser/statement/delete_statement.hpp>
#include <duckdb/parser/statement/drop_statement.hpp>
#include <duckdb/parser/statement/explain_statement.hpp>
#include <duckdb/parser/statement/insert_statement.hpp>
#include <duckdb/parser/statement/merge_into_statement.hpp>
#include <duckdb/parser/statement/set_statement.hpp>
#include <duckdb/parser/statement/update_statement.hpp>
#include <duckdb/parser/tableref/basetableref.hpp>
#include <duckdb/parser/tableref/expressionlistref.hpp>

namespace precis::sql {
namespace {

using namespace duckdb;  // Nearly every name here is DuckDB's.

[[noreturn]] void forbid(const std::string& what) {
  fail(ErrorCode::InvalidArgument, what + " is not allowed over the network; `precis sql` can run it");
}

// Of another kind if the name is in a database that the user has attached.
Parsed about(Parsed::Kind kind, const string& catalog, const string& schema, const string& name) {
  const auto is = [](const string& one, const string& other) { return StringUtil::CIEquals(one, other); };
  const bool names_database = is(catalog, "memory") || (catalog.empty() && is(schema, "memory"));
  const bool in_main = schema.empty() || is(schema, DEFAULT_SCHEMA);
  if (catalog.empty() ? !in_main && !names_database : !in_main || !names_database) return {};
  return {.kind = kind, .name = name, .names_database = names_database};
}

Parsed refused(std::string reason, const string& catalog, const string& schema, const string& name) {
  Parsed parsed = about(Parsed::Kind::Refused, catalog, schema, name);
  parsed.reason = std::move(reason);
  return parsed;
}

Parsed refused_change(const std::string& verb, const TableRef& target) {
  if (target.type != TableReferenceType::BASE_TABLE) return {};
  const auto& table = target.Cast<BaseTableRef>();
  return refused("its rows never change, so there is no " + verb + "; CREATE TABLE AS can copy those to keep",
                 table.catalog_name, table.schema_name, table.table_name);
}

// What DuckDB can do to its own tables, and precis cannot.
Parsed parse_change(SQLStatement& statement) {
  switch (statement.type) {
    case StatementType::DELETE_STATEMENT:
      return refused_change("DELETE or TRUNCATE", *statement.Cast<DeleteStatement>().table);
    case StatementType::UPDATE_STATEMENT: return refused_change("UPDATE", *statement.Cast<UpdateStatement>().table);
    case StatementType::MERGE_INTO_STATEMENT:
      return refused_change("MERGE", *statement.Cast<MergeIntoStatement>().target);
    case StatementType::ALTER_STATEMENT: {
      const AlterInfo& altered = *statement.Cast<AlterStatement>().info;
      return refused(
          "its name and columns never change, so there is no ALTER; CREATE TABLE AS can copy it to a new form",
          altered.catalog, altered.schema, altered.name);
    }
    default: return {};
  }
}

Parsed parse_setting(SetStatement& setting) {
  Parsed parsed{Parsed::Kind::Setting, StringUtil::Lower(setting.name)};
  if (parsed.name != "timezone" || setting.set_type != SetType::SET || setting.scope == SetScope::GLOBAL ||
      setting.scope == SetScope::VARIABLE) {
    return parsed;
  }
  const ParsedExpression& value = *setting.Cast<SetVariableStatement>().value;
  if (value.GetExpressionClass() != ExpressionClass::CONSTANT) return parsed;
  return {Parsed::Kind::SetZone, value.Cast<ConstantExpression>().value.ToString()};
}

// DuckDB prints a DOUBLE so that it reads back as a DECIMAL.
void spell_out_doubles(unique_ptr<ParsedExpression>& expression) {
  if (expression->GetExpressionClass() == ExpressionClass::SUBQUERY) {
    ParsedExpressionIterator::EnumerateQueryNodeChildren(*expression->Cast<SubqueryExpression>().subquery->node,
                                                         spell_out_doubles);
  }
  ParsedExpressionIterator::EnumerateChildren(*expression,
                                              [](unique_ptr<ParsedExpression>& child) { spell_out_doubles(child); });
  if (expression->GetExpressionClass() != ExpressionClass::CONSTANT) return;
  const Value number = expression->Cast<ConstantExpression>().value;
  if (number.type().id() != LogicalTypeId::DOUBLE) return;
  const string alias = expression->GetAlias();
  expression = make_uniq<CastExpression>(LogicalType::DOUBLE, make_uniq<ConstantExpression>(Value(number.ToString())));
  expression->SetAlias(alias);
}

std::string text_of(SelectStatement& query) {
  ParsedExpressionIterator::EnumerateQueryNodeChildren(*query.node, spell_out_doubles);
  return query.ToString();
}

Parsed parse_creation(CreateInfo& created) {
  if (created.temporary) return {};
  if (created.type == CatalogType::SCHEMA_ENTRY && (created.catalog.empty() || created.catalog == "memory")) {
    fail(ErrorCode::InvalidArgument, "a schema and its tables would not outlast this process; precis has one schema");
  }
  if (created.type == CatalogType::VIEW_ENTRY) {
    fail(ErrorCode::InvalidArgument,
         "a plain view would not outlast this process; write TEMP VIEW or MATERIALIZED VIEW");
  }
  if (created.type == CatalogType::INDEX_ENTRY) {
    return refused("it takes no index; a MATERIALIZED VIEW makes its aggregates quick", created.catalog, created.schema,
                   created.Cast<CreateIndexInfo>().table);
  }
  if (created.type != CatalogType::TABLE_ENTRY) return {};
  auto& table = created.Cast<CreateTableInfo>();
  Parsed parsed = about(Parsed::Kind::CreateTable, created.catalog, created.schema, table.table);
  if (parsed.kind == Parsed::Kind::Other) return parsed;
  if (table.query) parsed.query = text_of(*table.query);
  parsed.conditional = table.on_conflict == OnCreateConflict::IGNORE_ON_CONFLICT;
  bool plain = table.constraints.empty() && table.on_conflict != OnCreateConflict::REPLACE_ON_CONFLICT;
  for (const ColumnDefinition& column : table.columns.Logical()) {
    plain &= !column.Generated() && !column.HasDefaultValue() && !table.query &&
             (column.Type().id() != LogicalTypeId::VARCHAR || StringType::GetCollation(column.Type()).empty());
    parsed.columns.push_back({column.Name(), column.Type().ToString()});
  }
  if (!plain)
    fail(ErrorCode::InvalidArgument,
         "CREATE TABLE takes plain columns or a query, and no OR REPLACE, constraint, default or collation");
  return parsed;
}

Parsed parse_insertion(InsertStatement& insert) {
  if (!insert.select_statement || insert.on_conflict_info || !insert.returning_list.empty() ||
      !insert.cte_map.map.empty()) {
    return refused("INSERT takes VALUES or a query, with no WITH before it, DEFAULT VALUES, ON CONFLICT or RETURNING",
                   insert.catalog, insert.schema, insert.table);
  }
  Parsed parsed = about(Parsed::Kind::Insert, insert.catalog, insert.schema, insert.table);
  parsed.query = text_of(*insert.select_statement);
  if (const auto list = insert.GetValuesList()) {
    for (const auto& row : list->values) {
      std::vector<std::string>& texts = parsed.values.emplace_back();
      for (const auto& value : row)
        texts.push_back(value->GetExpressionClass() == ExpressionClass::DEFAULT ? "NULL" : value->ToString());
    }
  }
  for (const string& column : insert.columns) parsed.columns.push_back({column, ""});
  parsed.by_name = insert.column_order == InsertColumnOrder::INSERT_BY_NAME;
  return parsed;
}

}  // namespace

void check_remote_use(CatalogEntry& entry) {
  static constexpr std::array kTableFunctions{tables::kTableFunction,
                                              "range",
                                              "generate_series",
                                              "unnest",
                                              "json_each",
                                              "json_tree",
                                              "duckdb_tables",
                                              "duckdb_views",
                                              "duckdb_columns",
                                              "duckdb_schemas",
                                              "duckdb_constraints",
                                              "duckdb_databases",
                                              "duckdb_keywords",
                                              "pg_timezone_names"};
  // Those that bind SQL of their own, or reach settings, logs or unchecked state.
  static constexpr std::array kForbidden{
      "json_serialize_plan", "current_setting", "getenv", "write_log", "setseed", "finalize", "combine"};
  const bool allowed = entry.type == CatalogType::TABLE_FUNCTION_ENTRY
                           ? std::ranges::contains(kTableFunctions, entry.name)
                           : entry.type == CatalogType::VIEW_ENTRY ||
                                 !(std::ranges::contains(kForbidden, entry.name) || entry.name.starts_with("precis_"));
  if (!allowed) throw PermissionException(entry.name + "() is not allowed over the network; `precis sql` can run it");
}

Parsed classify(SQLStatement& statement, Trust trust) {
  if (statement.type == StatementType::SELECT_STATEMENT) return {Parsed::Kind::Query};
  if (statement.type == StatementType::EXPLAIN_STATEMENT &&
      statement.Cast<ExplainStatement>().stmt->type == StatementType::SELECT_STATEMENT) {
    return {.kind = Parsed::Kind::Explain,
            .analyze = statement.Cast<ExplainStatement>().explain_type == ExplainType::EXPLAIN_ANALYZE};
  }
  if (statement.type == StatementType::SET_STATEMENT) {
    Parsed parsed = parse_setting(statement.Cast<SetStatement>());
    if (trust == Trust::Remote && parsed.kind != Parsed::Kind::SetZone) forbid("any setting but SET TimeZone = 'name'");
    return parsed;
  }
  if (Parsed change = parse_change(statement); change.kind == Parsed::Kind::Refused) {
    if (trust == Trust::Local) return change;
    fail(ErrorCode::InvalidArgument,
         StatementTypeToString(statement.type) +
             " is not allowed over the network, and a table's rows and columns never change");
  }
  if (trust == Trust::Remote) {
    forbid(statement.type == StatementType::MULTI_STATEMENT     ? "PIVOT without an IN list"
           : statement.type == StatementType::EXPLAIN_STATEMENT ? "EXPLAIN of anything but a query"
                                                                : StatementTypeToString(statement.type));
  }
  if (statement.type == StatementType::TRANSACTION_STATEMENT) {
    fail(ErrorCode::InvalidArgument, "there are no transactions: each statement is all or nothing by itself");
  }
  if (statement.type == StatementType::CREATE_STATEMENT) return parse_creation(*statement.Cast<CreateStatement>().info);
  if (statement.type == StatementType::INSERT_STATEMENT) return parse_insertion(statement.Cast<InsertStatement>());
  if (statement.type == StatementType::COPY_STATEMENT) {
    const CopyInfo& copy = *statement.Cast<CopyStatement>().info;
    if (copy.is_from)
      return refused("files go into it by `precis ingest`, not COPY", copy.catalog, copy.schema, copy.table);
  }
  if (statement.type != StatementType::DROP_STATEMENT) return {};
  const DropInfo& dropped = *statement.Cast<DropStatement>().info;
  if (dropped.type != CatalogType::VIEW_ENTRY && dropped.type != CatalogType::TABLE_ENTRY) return {};
  return about(dropped.type == CatalogType::VIEW_ENTRY ? Parsed::Kind::DropView : Parsed::Kind::DropTable,
               dropped.catalog, dropped.schema, dropped.name);
}

}  // namespace precis::sql
