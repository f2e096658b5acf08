#include "sql/executor.h"

#include <duckdb/execution/physical_plan_generator.hpp>
#include <duckdb/main/client_context.hpp>
#include <duckdb/main/client_context_state.hpp>
#include <duckdb/main/connection.hpp>
#include <duckdb/main/database.hpp>
#include <duckdb/main/prepared_statement_data.hpp>
#include <duckdb/optimizer/column_binding_replacer.hpp>
#include <duckdb/optimizer/optimizer.hpp>
#include <duckdb/parser/parser.hpp>
#include <duckdb/parser/statement/select_statement.hpp>
#include <duckdb/planner/planner.hpp>

#include <absl/strings/numbers.h>

#include <algorithm>

#include "sql/bound_plan.h"
#include "sql/classify.h"
#include "sql/emit.h"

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

  void check() const {
    if (state_.failure) throw Failure(*state_.failure);
  }
  bool can_run_again() const { return state_.can_run_again; }

 private:
  tables::Connection& connection_;
  HookState& state_;
};

unique_ptr<SQLStatement> parse_one(ClientContext& context, const std::string& text) {
  Parser parser(context.GetParserOptions());
  parser.ParseQuery(text);
  if (parser.statements.size() != 1) fail(ErrorCode::InvalidArgument, "one statement was expected");
  return std::move(parser.statements[0]);
}

// Adds the line of the statement to what DuckDB throws.
template <class Work>
auto locating_errors(const std::string& statement, Work work) try {
  return work();
} catch (const Exception& thrown) {
  ErrorData error(thrown);
  error.AddErrorLocation(statement);
  error.Throw();
}

unique_ptr<LogicalOperator>& whole_plan(Planner& planner) {
  if (!planner.plan || !planner.value_map.empty() || !planner.properties.bound_all_parameters) {
    throw InvalidInputException("a statement here takes no parameters");
  }
  return planner.plan;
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

// Whether it is a plain aggregate of so few rows in memory that the optimizer would take longer than it could save.
bool is_trivial(ClientContext& context, LogicalOperator& plan) {
  constexpr idx_t kFewRows = 10'000;
  int aggregates = 0;
  int projections = 0;
  for (LogicalOperator* op = &plan;; op = op->children[0].get()) {
    switch (op->type) {
      case LogicalOperatorType::LOGICAL_GET:
        return aggregates == 1 && scans_memory(*op) && op->EstimateCardinality(context) <= kFewRows;
      case LogicalOperatorType::LOGICAL_AGGREGATE_AND_GROUP_BY: ++aggregates; break;
      // Above it lie the query's own projection and the rewrite's. With any more, or with a filter, the optimizer may
      // spare a column or a row an expression that would fail.
      case LogicalOperatorType::LOGICAL_PROJECTION:
        if (aggregates == 0 && ++projections > 2) return false;
        break;
      case LogicalOperatorType::LOGICAL_FILTER:
        if (aggregates == 0) return false;
        break;
      case LogicalOperatorType::LOGICAL_EXPLAIN:
      case LogicalOperatorType::LOGICAL_LIMIT:
      case LogicalOperatorType::LOGICAL_ORDER_BY: break;
      default: return false;
    }
  }
}

// DuckDB would go on to try the name as a file's.
unique_ptr<TableRef> refuse_unknown_table(ClientContext& context, ReplacementScanInput& input,
                                          optional_ptr<ReplacementScanData>) {
  if (HookState::of(context).trust == Trust::Local) return nullptr;
  throw CatalogException("Table with name " + input.table_name + " does not exist");
}

}  // namespace

struct Executor::Tree {
  std::string text;
  unique_ptr<SQLStatement> root;
};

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
    unique_ptr<SQLStatement> tree = locating_errors(statement, [&] { return parse_one(*duck.context, statement); });
    parsed = classify(*tree, trust_);
    last_parsed_ = std::make_shared<Tree>(statement, std::move(tree));
  });
  return parsed;
}

void Executor::bind(const std::string& statement, absl::FunctionRef<void(Planner&)> use) {
  std::optional<Error> failure;
  const std::shared_ptr<Tree> parsed = std::exchange(last_parsed_, nullptr);
  connection_.supervised([&](Connection& duck) {
    ClientContext& context = *duck.context;
    context.interrupted = false;
    const auto bind_and_use = [&] {
      Planner planner(context);
      if (trust_ == Trust::Remote) planner.binder->SetCatalogLookupCallback(check_remote_use);
      planner.CreatePlan(parsed && parsed->text == statement ? std::move(parsed->root) : parse_one(context, statement));
      // What the rewrite goes on to bind is precis's own.
      planner.binder->SetCatalogLookupCallback(nullptr);
      if (const Result<void> used = attempt([&] { use(planner); }); !used) failure = used.error();
    };
    locating_errors(statement, [&] { context.RunFunctionInTransaction(bind_and_use); });
  });
  if (failure) throw Failure(*failure);
}

Signature Executor::describe(const std::string& statement) {
  Signature signature;
  const Parsed::Kind kind = parse(statement).kind;
  if (kind != Parsed::Kind::Query && kind != Parsed::Kind::Explain) return signature;
  bind(statement, [&](Planner& planner) {
    signature.columns = tables::columns_of(planner.names, planner.types);
    for (const auto& [name, parameter] : planner.value_map) {
      const LogicalTypeId type = parameter->return_type.id();
      const bool settled =
          type != LogicalTypeId::UNKNOWN && type != LogicalTypeId::ANY && type != LogicalTypeId::SQLNULL;
      if (std::size_t number = 0; settled && absl::SimpleAtoi(name, &number) && number > 0) {
        signature.parameters[number] = parameter->return_type.ToString();
      }
    }
  });
  return signature;
}

Findings Executor::inspect(const std::string& query) {
  if (parse(query).kind != Parsed::Kind::Query) fail(ErrorCode::InvalidArgument, "it is not a query");
  Findings found;
  bind(query, [&](Planner& planner) { found = find_aggregations(connection_.context(), *whole_plan(planner)); });
  return found;
}

Aggregation Executor::inspect_view(const std::string& query) {
  if (parse(query).kind != Parsed::Kind::Query) fail(ErrorCode::Unsupported, "it is not a plain query");
  Aggregation aggregation;
  bind(query, [&](Planner& planner) { aggregation = read_view_plan(connection_.context(), *whole_plan(planner)); });
  return aggregation;
}

// The steps of DuckDB's own Prepare, which has no place for the allow-list and so would need a second bind.
Executor::Plan Executor::plan(const std::string& statement, PlanReader& reader) {
  ClientContext& context = connection_.context();
  const Rewriting rewriting(connection_, reader, nullptr);
  Plan plan;
  const Result<void> planned = attempt([&] {
    bind(statement, [&](Planner& planner) {
      const bool explains = whole_plan(planner)->type == LogicalOperatorType::LOGICAL_EXPLAIN;
      auto data = make_shared_ptr<PreparedStatementData>(explains ? StatementType::EXPLAIN_STATEMENT
                                                                  : StatementType::SELECT_STATEMENT);
      data->names = planner.names;
      data->types = planner.types;
      data->properties = planner.properties;
      // DuckDB must not bind it again behind the rewrite's back. Its owner knows when it is out of date.
      const bool steady = !std::exchange(data->properties.always_require_rebind, false);
      data->properties.read_databases.clear();
      // So it asks the statement only whether to profile.
      if (explains) {
        data->unbound_statement = parse_one(context, statement);
      } else {
        data->unbound_statement = make_uniq<SelectStatement>();
      }
      Optimizer optimizer(*planner.binder, context);
      OptimizerExtensionInput input{context, optimizer, nullptr};
      rewrite(input, planner.plan);
      HookState::of(context).reader = nullptr;
      if (!is_trivial(context, *planner.plan)) planner.plan = optimizer.Optimize(std::move(planner.plan));
      data->physical_plan = PhysicalPlanGenerator(context).Plan(std::move(planner.plan));
      plan = {std::make_shared<PreparedStatement>(context.shared_from_this(), std::move(data), statement,
                                                  case_insensitive_map_t<idx_t>()),
              steady && rewriting.can_run_again()};
    });
  });
  rewriting.check();
  if (!planned) throw Failure(planned.error());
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
    rewriting.check();
    if (result->HasError()) result->GetErrorObject().Throw();
    has_result = result->properties.return_type == StatementReturnType::QUERY_RESULT;
    if (has_result) emit(*duck.context, *result, output, [] {});
  });
  return has_result;
}

}  // namespace precis::sql
