#pragma once

#include <string>
#include <string_view>

namespace precis::server {

// What the build puts into the binary: see cmake/page.cmake.
extern const std::string_view kPageMarkup;
extern const std::string_view kPageStyle;
extern const std::string_view kPageScript;

// The whole page as one file. `start` is the JSON that its script starts from: a plan, or what a server has.
std::string page_html(std::string_view start);

}  // namespace precis::server
