#include "sql/aggregation.h"

namespace precis::sql {

std::string Scalar::with(const std::function<std::string(const Scalar&)>& operand_text) const {
  std::string text = pieces.front();
  for (std::size_t index = 0; index < operands.size(); ++index) {
    text += operand_text(operands[index]);
    text += pieces[index + 1];
  }
  return text;
}

void Scalar::visit(const std::function<void(const Scalar&)>& visitor) const {
  visitor(*this);
  for (const Scalar& operand : operands) operand.visit(visitor);
}

}  // namespace precis::sql
