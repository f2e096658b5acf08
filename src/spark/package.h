#pragma once

#include "base/file.h"

namespace precis::spark {

// Fills a new folder with links to this very program and to the libraries that it has loaded, laid out as in precis's
// package. The executors then run the same code as the caller, however that was installed.
void link_package(const Path& folder);

}  // namespace precis::spark
