#include "promql/own_verdict.h"

#include "promql/value.h"

namespace precis::promql {
namespace {

thread_local int verdicts = 0;

}  // namespace

OwnVerdict::OwnVerdict() { ++verdicts; }
OwnVerdict::~OwnVerdict() { --verdicts; }
bool OwnVerdict::holds() { return verdicts != 0; }

void undecided(std::string_view outcome) {
  if (OwnVerdict::holds()) return;
  fail(ErrorCode::Undecided, std::string(outcome) + " depends on the upstream's last bits or its order of series");
}

}  // namespace precis::promql
