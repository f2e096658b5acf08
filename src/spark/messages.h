#pragma once

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/json/value_from.hpp>
#include <boost/json/value_to.hpp>

#include "tables/described.h"

// What precis and its copies on the executors tell each other, a line of JSON for each. Both are the same program.
namespace precis {
BOOST_DESCRIBE_ENUM(ErrorCode, InvalidArgument, Unsupported, Undecided, Corrupt, Unavailable, TooLarge, Cancelled)
BOOST_DESCRIBE_STRUCT(Error, (), (code, message))
}  // namespace precis

namespace precis::spark {

// Each task gets the heading, and then its share of the orders.
struct Heading {
  std::string state_folder;
  tables::Schema schema;
  std::vector<tables::View> views;
};
BOOST_DESCRIBE_STRUCT(Heading, (), (state_folder, schema, views))

struct Order {
  std::uint64_t number;
  std::uint64_t view;  // Its place in the heading.
  tables::Segment segment;
  std::string file;
};
BOOST_DESCRIBE_STRUCT(Order, (), (number, view, segment, file))

// It has either a state file or an error.
struct Receipt {
  std::uint64_t number;
  std::optional<tables::StateFile> state{};
  std::optional<Error> error{};
};
BOOST_DESCRIBE_STRUCT(Receipt, (), (number, state, error))

template <class Message>
std::string to_line(const Message& message) {
  return boost::json::serialize(boost::json::value_from(message)) + '\n';
}

template <class Message>
Message from_line(std::string_view line) try {
  // A file's name is any bytes.
  return boost::json::value_to<Message>(boost::json::parse(line, {}, {.allow_invalid_utf8 = true}));
} catch (const boost::system::system_error& error) {
  fail(ErrorCode::Corrupt, "a line is no message of precis sql --spark: " + error.code().message());
}

}  // namespace precis::spark
