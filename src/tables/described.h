#pragma once

#include <boost/describe.hpp>

#include "tables/catalog.h"

// The names of these fields are the catalog's stored format.
namespace precis {
BOOST_DESCRIBE_STRUCT(Interval, (), (from, to))

namespace summary {
BOOST_DESCRIBE_ENUM(SketchFamily, Kll, DDSketch, Hll, Kmv, CountMin, CountMinHeap, CountSketch)
}

namespace tables {
BOOST_DESCRIBE_STRUCT(Column, (), (name, type))
BOOST_DESCRIBE_STRUCT(Grid, (), (width, origin, in_months))
BOOST_DESCRIBE_STRUCT(Bucket, (), (column, grid, zone))
BOOST_DESCRIBE_STRUCT(Key, (), (sql, type, bucket))
BOOST_DESCRIBE_STRUCT(SketchShape, (), (family, width, rows))
BOOST_DESCRIBE_STRUCT(StateColumn, (), (partial, merge, type, ranked_by, sketch))
BOOST_DESCRIBE_STRUCT(View, (),
                      (name, definition, planned, zone, inputs, filters, keys, states, time_key, reach, fingerprint))
BOOST_DESCRIBE_STRUCT(Share, (), (place, segments))
BOOST_DESCRIBE_STRUCT(StateFile, (), (name, checksum, bytes, rows, times, share))
BOOST_DESCRIBE_STRUCT(Extent, (), (least, greatest, row_group_span))
BOOST_DESCRIBE_STRUCT(Segment, (), (id, name, rows, bytes, extents, states))
BOOST_DESCRIBE_STRUCT(Schema, (), (columns, attached_folder, partitions))
BOOST_DESCRIBE_STRUCT(StateChange, (), (segment, view, state))
BOOST_DESCRIBE_STRUCT(Edit, (), (table, dropped, schema, views, removed, added, states))

}  // namespace tables
}  // namespace precis
