#pragma once

#include <istream>
#include <ostream>

namespace precis::spark {

// An executor's part: builds the state that the orders name, and writes a receipt for each. It changes no file that
// exists, so any number of attempts may run at once. It fails only where another attempt could do better.
void run_task(std::istream& orders, std::ostream& receipts, unsigned threads);

}  // namespace precis::spark
