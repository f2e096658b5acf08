#include "sql/executor.h"

#include <duckdb/common/vector_operations/vector_operations.hpp>
#include <duckdb/main/client_context.hpp>
#include <duckdb/main/client_context_state.hpp>
#include <duckdb/main/connection.hpp>
#include <duckdb/main/database.hpp>
#include <duckdb/main/prepared_statement_data.hpp>
#include <duckdb/optimizer/column_binding_replacer.hpp>
#include <duckdb/optimizer/optimizer.hpp>
#include <duckdb/parser/expression/cast_expression.hpp>
#include <duckdb/parser/expression/constant_expression.hpp>
#include <duckdb/parser/expression/subquery_expression.hpp>
#include <duckdb/parser/parsed_data/create_table_info.hpp>
#include <duckdb/parser/parsed_expression_iterator.hpp>
#include <duckdb/parser/parser.hpp>
#include <duckdb/parser/statement/create_statement.hpp>
#include <duckdb/parser/statement/drop_statement.hpp>
#include <duckdb/parser/statement/explain_statement.hpp>
#include <duckdb/parser/statement/insert_statement.hpp>
#include <duckdb/parser/statement/set_statement.hpp>
#include <duckdb/parser/tableref/expressionlistref.hpp>
#include <duckdb/planner/planner.hpp>

#include <algorithm>

namespace precis::sql {
namespace {

using namespace duckdb;  // Nearly every name here is DuckDB's.

// What the hooks know of the connection that they are called for.
struct HookState : ClientContextState {
  static HookState& of(ClientContext& context) {
    return *context.registered_state->GetOrCreate<HookState>("precis_hooks");
  }

  Trust trust = Trust::Local;
  PlanReader* reader = nullptr;
  std::function<void()> planned;
  bool can_run_again = false;
  std::optional<Error> failure;  // DuckDB would keep only its text.
};

class Rewriting {
 public:
  Rewriting(tables::Connection& connection, PlanReader& reader, std::function<void()> planned)
      : connection_(connection), state_(HookState::of(connection.context())) {
    state_.reader = &reader;
    state_.can_run_again = false;
    state_.failure.reset();
    connection_.owner_revalidates_plans = !planned;
    state_.planned = std::move(planned);
  }
  Rewriting(const Rewriting&) = delete;
  Rewriting& operator=(const Rewriting&) = delete;
  ~Rewriting() {
    state_.reader = nullptr;
    connection_.owner_revalidates_plans = false;
  }

  template <class Outcome>
  void check(Outcome& outcome) const {
    if (state_.failure) throw Failure(*state_.failure);
    if (outcome.HasError()) outcome.GetErrorObject().Throw();
  }
  bool can_run_again() const { return state_.can_run_again; }

 private:
  tables::Connection& connection_;
  HookState& state_;
};

[[noreturn]] void forbid(const std::string& what) {
  fail(ErrorCode::InvalidArgument, what + " is not allowed over the network; `precis sql` can run it");
}

unique_ptr<SQLStatement> parse_one(ClientContext& context, const std::string& text) {
  Parser parser(context.GetParserOptions());
  parser.ParseQuery(text);
  if (parser.statements.size() != 1) fail(ErrorCode::InvalidArgument, "one statement was expected");
  return std::move(parser.statements[0]);
}

unique_ptr<LogicalOperator>* slot_of(unique_ptr<LogicalOperator>& tree, const LogicalOperator& wanted) {
  if (tree.get() == &wanted) return &tree;
  for (unique_ptr<LogicalOperator>& child : tree->children) {
    if (auto* const slot = slot_of(child, wanted)) return slot;
  }
  return nullptr;
}

void rewrite(OptimizerExtensionInput& input, unique_ptr<LogicalOperator>& plan) {
  HookState& state = HookState::of(input.context);
  if (!state.reader) return;
  struct Swap {
    LogicalOperator* replaced;
    unique_ptr<LogicalOperator> replacement;
  };
  std::vector<Swap> swaps;
  const Result<void> read = attempt([&] {
    read_plan(input.context, *plan, *state.reader, [&](LogicalOperator& replaced, const std::string& sql) {
      const auto statement = parse_one(input.context, sql);
      BoundStatement bound = Binder::CreateBinder(input.context, &input.optimizer.binder)->Bind(*statement);
      replaced.ResolveOperatorTypes();
      if (bound.types != replaced.types) throw InvalidInputException("a view would change the result's types");
      swaps.push_back({&replaced, std::move(bound.plan)});
    });
    if (state.planned) state.planned();
  });
  if (!read) {
    state.failure = read.error();
    throw InvalidInputException(read.error().message);
  }
  // A swap turns the current time into constants.
  const bool swaps_timeless = !swaps.empty() && can_run_again(*plan);
  // Only now, since the walk holds bindings and operators of the plan as it was.
  for (Swap& swap : swaps) {
    ColumnBindingReplacer replacer;
    const vector<ColumnBinding> before = swap.replaced->GetColumnBindings();
    const vector<ColumnBinding> after = swap.replacement->GetColumnBindings();
    for (idx_t index = 0; index < before.size(); ++index)
      replacer.replacement_bindings.emplace_back(before[index], after[index]);
    *slot_of(plan, *swap.replaced) = std::move(swap.replacement);
    replacer.VisitOperator(*plan);
  }
  state.can_run_again = swaps_timeless && can_run_again(*plan);
}

// DuckDB would go on to try the name as a file's.
unique_ptr<TableRef> refuse_unknown_table(ClientContext& context, ReplacementScanInput& input,
                                          optional_ptr<ReplacementScanData>) {
  if (HookState::of(context).trust == Trust::Local) return nullptr;
  throw CatalogException("Table with name " + input.table_name + " does not exist");
}

// Called for all that a query names, through any view or macro, before that is bound. Binding alone would read a file.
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
  // In another database, which the user has attached.
  if (created.type != CatalogType::TABLE_ENTRY || (!created.catalog.empty() && created.catalog != "memory") ||
      (!created.schema.empty() && created.schema != DEFAULT_SCHEMA && created.schema != "memory")) {
    return {};
  }
  auto& table = created.Cast<CreateTableInfo>();
  Parsed parsed{Parsed::Kind::CreateTable, table.table, table.query ? text_of(*table.query) : ""};
  parsed.names_database = created.catalog == "memory" || created.schema == "memory";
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
      !insert.catalog.empty() || !insert.schema.empty() || !insert.cte_map.map.empty()) {
    return {};
  }
  Parsed parsed{Parsed::Kind::Insert, insert.table, text_of(*insert.select_statement)};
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
  if (statement.type != StatementType::DROP_STATEMENT) return {};
  const DropInfo& dropped = *statement.Cast<DropStatement>().info;
  if (!dropped.catalog.empty() || !dropped.schema.empty()) return {};
  if (dropped.type == CatalogType::VIEW_ENTRY) return {Parsed::Kind::DropView, dropped.name};
  return dropped.type == CatalogType::TABLE_ENTRY ? Parsed{Parsed::Kind::DropTable, dropped.name} : Parsed{};
}

void emit(ClientContext& context, QueryResult& result, Output& output, Executor::Ready ready) {
  const auto fetch = [&] {
    unique_ptr<DataChunk> chunk = result.Fetch();
    if (result.HasError()) result.GetErrorObject().Throw();
    return chunk;
  };
  unique_ptr<DataChunk> chunk = fetch();
  ready();
  std::vector<Column> columns;
  for (idx_t column = 0; column < result.types.size(); ++column)
    columns.push_back({result.names[column], result.types[column].ToString()});
  output.begin(columns);
  std::vector<Cell> cells(columns.size());
  for (; chunk && chunk->size() > 0; chunk = fetch()) {
    tables::Connection::of(context).cancellation().check();
    std::vector<Vector> texts;
    for (Vector& values : chunk->data) {
      const bool as_json = values.GetType().IsNested() && output.wants_nested_as_json();
      Vector& text = texts.emplace_back(as_json ? LogicalType::JSON() : LogicalType::VARCHAR, chunk->size());
      VectorOperations::Cast(context, values, text, chunk->size());
      text.Flatten(chunk->size());
    }
    for (idx_t row = 0; row < chunk->size(); ++row) {
      for (idx_t column = 0; column < cells.size(); ++column) {
        const string_t& text = FlatVector::GetData<string_t>(texts[column])[row];
        cells[column] =
            FlatVector::IsNull(texts[column], row) ? Cell() : std::string_view(text.GetData(), text.GetSize());
      }
      output.row(cells);
    }
  }
}

}  // namespace

void install_hooks(tables::Engine& engine) {
  DBConfig& config = DBConfig::GetConfig(*engine.database().instance);
  config.optimizer_extensions.emplace_back().pre_optimize_function = rewrite;
  config.replacement_scans.emplace(config.replacement_scans.begin(), refuse_unknown_table);
}

Executor::Executor(tables::Connection& connection, Trust trust) : connection_(connection), trust_(trust) {
  HookState::of(connection.context()).trust = trust;
  // Binding cannot be interrupted, and its time grows steeply with the depth.
  constexpr idx_t kDeepestRemoteExpression = 200;
  if (trust == Trust::Remote)
    ClientConfig::GetConfig(connection.context()).max_expression_depth = kDeepestRemoteExpression;
}

Parsed Executor::parse(const std::string& statement) {
  Parsed parsed;
  connection_.supervised([&](Connection& duck) {
    try {
      parsed = classify(*parse_one(*duck.context, statement), trust_);
    } catch (const ParserException& thrown) {
      ErrorData error(thrown);
      error.AddErrorLocation(statement);
      error.Throw();
    }
  });
  return parsed;
}

void Executor::bind(const std::string& statement, absl::FunctionRef<void(LogicalOperator&)> use) {
  std::optional<Error> failure;
  connection_.supervised([&](Connection& duck) {
    duck.context->RunFunctionInTransaction([&] {
      Planner planner(*duck.context);
      if (trust_ == Trust::Remote) planner.binder->SetCatalogLookupCallback(check_remote_use);
      planner.CreatePlan(parse_one(*duck.context, statement));
      if (!planner.plan || !planner.value_map.empty())
        throw InvalidInputException("a statement here takes no parameters");
      if (const Result<void> used = attempt([&] { use(*planner.plan); }); !used) failure = used.error();
    });
  });
  if (failure) throw Failure(*failure);
}

Findings Executor::inspect(const std::string& query) {
  if (parse(query).kind != Parsed::Kind::Query) fail(ErrorCode::InvalidArgument, "it is not a query");
  Findings found;
  bind(query, [&](LogicalOperator& plan) { found = find_aggregations(connection_.context(), plan); });
  return found;
}

Aggregation Executor::inspect_view(const std::string& query) {
  if (parse(query).kind != Parsed::Kind::Query) fail(ErrorCode::Unsupported, "it is not a plain query");
  Aggregation aggregation;
  bind(query, [&](LogicalOperator& plan) { aggregation = read_view_plan(connection_.context(), plan); });
  return aggregation;
}

Executor::Plan Executor::plan(const std::string& statement, PlanReader& reader) {
  if (trust_ == Trust::Remote) bind(statement, [](LogicalOperator&) {});
  Plan plan;
  connection_.supervised([&](Connection& duck) {
    const Rewriting rewriting(connection_, reader, nullptr);
    plan.statement = duck.Prepare(parse_one(*duck.context, statement));
    rewriting.check(*plan.statement);
    // DuckDB must not bind it again behind the rewrite's back. Its owner knows when it is out of date.
    StatementProperties& properties = plan.statement->data->properties;
    plan.can_run_again = !std::exchange(properties.always_require_rebind, false) && rewriting.can_run_again();
    properties.read_databases.clear();
  });
  return plan;
}

void Executor::run(const Plan& plan, bool whole, Output& output, Ready ready) {
  connection_.supervised([&](Connection& duck) {
    vector<Value> no_parameters;
    const unique_ptr<QueryResult> result = plan.statement->Execute(no_parameters, !whole);
    if (result->HasError()) result->GetErrorObject().Throw();
    try {
      emit(*duck.context, *result, output, ready);
    } catch (...) {
      // An unfinished stream would keep its threads and memory until the connection's next statement.
      duck.context->CancelTransaction();
      throw;
    }
  });
}

bool Executor::run(const std::string& statement, PlanReader& reader, Ready planned, Output& output) {
  bool has_result = false;
  connection_.supervised([&](Connection& duck) {
    const Rewriting rewriting(connection_, reader, planned);
    const unique_ptr<MaterializedQueryResult> result = duck.Query(statement);
    rewriting.check(*result);
    has_result = result->properties.return_type == StatementReturnType::QUERY_RESULT;
    if (has_result) emit(*duck.context, *result, output, [] {});
  });
  return has_result;
}

}  // namespace precis::sql
