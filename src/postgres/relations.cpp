#include "postgres/relations.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "postgres/types.h"
#include "tables/sql_text.h"

namespace precis::postgres {
namespace {

using tables::quoted_text;

// The rows that a relation is selected from.
enum class Basis : std::uint8_t { One, None, Schemas, Tables, Columns, Types, Settings, Keywords };

struct Relation {
  std::string_view name;
  Basis basis;
  // With no rows, it only lists the columns: numbers, unless a type follows the name.
  std::string_view selected;
};

constexpr auto kRelations = std::to_array<Relation>({
    {"pg_database", Basis::One,
     "oid: 1, datname: db, datdba: 10, encoding: 6, datcollate: 'C', datctype: 'C', datistemplate: false, "
     "datallowconn: true, datconnlimit: -1, dattablespace: 0, datacl: NULL::TEXT[]"},
    {"pg_roles", Basis::One,
     "oid: 10, rolname: owner, rolsuper: false, rolinherit: true, rolcreaterole: false, rolcreatedb: false, "
     "rolcanlogin: true, rolreplication: false, rolconnlimit: -1, rolvaliduntil: NULL::TIMESTAMPTZ, "
     "rolbypassrls: false"},
    {"pg_user", Basis::One, "usename: owner, usesysid: 10, usecreatedb: false, usesuper: false"},
    {"pg_am", Basis::One, "oid: 2, amname: 'parquet', amtype: 't'"},
    // Drivers know an array by this function.
    {"pg_proc", Basis::One,
     "oid: 2400, proname: 'array_recv', pronamespace: 11, proowner: 10, prokind: 'f', prorettype: 0, "
     "proretset: false, proargtypes: []::INTEGER[]"},
    {"pg_namespace", Basis::Schemas, "oid: id, nspname: name, nspowner: 10, nspacl: NULL::TEXT[]"},
    {"pg_class", Basis::Tables,
     "oid: id, relname: name, relnamespace: 2200, reltype: 0, reloftype: 0, relowner: 10, relam: 2, "
     "reltablespace: 0, relpages: 0, reltuples: size::FLOAT, reltoastrelid: 0, relhasindex: false, "
     "relisshared: false, relpersistence: 'p', relkind: 'r', relnatts: width, relchecks: 0, relhasrules: false, "
     "relhastriggers: false, relhassubclass: false, relrowsecurity: false, relforcerowsecurity: false, "
     "relispopulated: true, relreplident: 'd', relispartition: false, relacl: NULL::TEXT[], "
     "reloptions: NULL::TEXT[], relpartbound: NULL::TEXT"},
    {"pg_tables", Basis::Tables,
     "schemaname: 'main', tablename: name, tableowner: owner, tablespace: NULL::TEXT, hasindexes: false, "
     "hasrules: false, hastriggers: false, rowsecurity: false"},
    {"pg_attribute", Basis::Columns,
     "attrelid: table_id, attname: name, atttypid: type_id, attstattarget: -1, attlen: size::SMALLINT, "
     "attnum: place::SMALLINT, attndims: is_array::INTEGER, atttypmod: modifier, attstorage: 'p', "
     "attcompression: '', attnotnull: false, atthasdef: false, attidentity: '', attgenerated: '', "
     "attisdropped: false, attislocal: true, attinhcount: 0, attcollation: 0, attacl: NULL::TEXT[], "
     "attoptions: NULL::TEXT[]"},
    {"pg_type", Basis::Types,
     "oid: id, typname: name, typnamespace: 11, typowner: 10, typlen: size::SMALLINT, typbyval: size BETWEEN 1 AND 8, "
     "typtype: 'b', typcategory: category, typisdefined: true, typdelim: ',', typrelid: 0, typelem: item_id, "
     "typarray: array_id, typinput: if(item_id = 0, name || 'in', 'array_in'), "
     "typreceive: if(item_id = 0, 0, 2400), typnotnull: false, typbasetype: 0, typtypmod: -1, "
     "typndims: 0, typcollation: 0, typdefault: NULL::TEXT"},
    {"pg_settings", Basis::Settings, "name, setting"},
    {"pg_attrdef", Basis::None, "oid,adrelid,adnum,adbin TEXT"},
    {"pg_collation", Basis::None, "oid,collname TEXT,collnamespace"},
    {"pg_constraint", Basis::None,
     "oid,conname TEXT,connamespace,contype TEXT,condeferrable BOOL,condeferred BOOL,conrelid,contypid,conindid,"
     "connoinherit BOOL,conislocal BOOL,coninhcount,convalidated BOOL,"
     "conparentid,confrelid,confupdtype TEXT,confdeltype TEXT,conkey INT2[],confkey INT2[]"},
    {"pg_description", Basis::None, "objoid,classoid,objsubid,description TEXT"},
    {"pg_enum", Basis::None, "oid,enumtypid,enumsortorder,enumlabel TEXT"},
    {"pg_extension", Basis::None, "oid,extname TEXT,extnamespace,extversion TEXT"},
    {"pg_get_keywords", Basis::Keywords, "word"},
    {"pg_index", Basis::None,
     "indexrelid,indrelid,indnatts,indnkeyatts,indisunique BOOL,indisprimary BOOL,indisclustered BOOL,"
     "indisvalid BOOL,indisreplident BOOL,indkey INT2[],indoption INT2[],indexprs TEXT,indpred TEXT"},
    {"pg_inherits", Basis::None, "inhrelid,inhparent,inhseqno,inhdetachpending BOOL"},
    {"pg_matviews", Basis::None, "schemaname TEXT,matviewname TEXT,matviewowner TEXT,definition TEXT"},
    {"pg_policy", Basis::None,
     "oid,polname TEXT,polrelid,polcmd TEXT,polpermissive BOOL,polroles INT4[],polqual TEXT,polwithcheck TEXT"},
    {"pg_publication", Basis::None, "oid,pubname TEXT,puballtables BOOL"},
    {"pg_publication_rel", Basis::None, "oid,prpubid,prrelid"},
    {"pg_range", Basis::None, "rngtypid,rngsubtype,rngmultitypid"},
    {"pg_statistic_ext", Basis::None, "oid,stxrelid,stxname TEXT,stxnamespace,stxstattarget,stxkind TEXT[]"},
    {"pg_tablespace", Basis::None, "oid,spcname TEXT"},
    {"pg_views", Basis::None, "schemaname TEXT,viewname TEXT,viewowner TEXT,definition TEXT"},

    {"schemata", Basis::Schemas, "catalog_name: db, schema_name: name, schema_owner: owner"},
    {"tables", Basis::Tables,
     "table_catalog: db, table_schema: 'main', table_name: name, table_type: 'BASE TABLE', is_insertable_into: 'NO'"},
    {"columns", Basis::Columns,
     "table_catalog: db, table_schema: 'main', table_name, column_name: name, ordinal_position: place, "
     "column_default: NULL::TEXT, is_nullable: 'YES', data_type: if(is_array, 'ARRAY', format_type(type_id, -1)), "
     "character_maximum_length: NULL::INTEGER, character_octet_length: NULL::INTEGER, "
     "numeric_precision: if(modifier < 0, NULL, modifier >> 16), "
     "numeric_scale: if(modifier < 0, NULL, (modifier - 4) & 255), datetime_precision: NULL::INTEGER, "
     "collation_name: NULL::TEXT, udt_catalog: db, udt_schema: 'pg_catalog', udt_name: type_name, "
     "is_identity: 'NO', is_generated: 'NEVER'"},
    {"views", Basis::None, "table_catalog TEXT,table_schema TEXT,table_name TEXT,view_definition TEXT"},
});

std::string name_of(WireType type) { return quoted_text((type.is_array ? "_" : "") + std::string(type.item->name)); }

// The first row is left out. It gives the columns their types where there is no other.
std::string values(std::string_view columns, const std::vector<std::string>& rows) {
  return fmt::format("(FROM (VALUES ({})) AS own({}) OFFSET 1)", tables::join(rows, "), ("), columns);
}

std::string rows_of(Basis basis, const Context& context) {
  std::vector<std::string> rows;
  const auto add = [&](const auto&... cells) { rows.push_back(tables::join({fmt::to_string(cells)...})); };
  const tables::SnapshotPtr snapshot = context.snapshot();
  switch (basis) {
    case Basis::One:
    case Basis::None: return "(SELECT 1)";
    case Basis::Keywords: return "(SELECT word: keyword_name FROM duckdb_keywords())";
    case Basis::Schemas: return values("id, name", {"0, ''", "11, 'pg_catalog'", "2200, 'main'"});
    case Basis::Tables:
      add(0, "''", 0, 0);
      for (const auto& [key, table] : snapshot->tables) {
        add(oid_of_table(key), quoted_text(table->name), table->rows, table->schema.columns.size());
      }
      return values("id, name, size, width", rows);
    case Basis::Columns:
      add(0, "''", "''", 0, 0, "''", false, 0, 0);
      for (const auto& [key, table] : snapshot->tables) {
        for (int place = 0; const tables::Column& column : table->schema.columns) {
          const WireType type = wire_type_of(column.type);
          add(oid_of_table(key), quoted_text(table->name), quoted_text(column.name), ++place, type.oid(), name_of(type),
              type.is_array, type.size(), type.modifier);
        }
      }
      return values("table_id, table_name, name, place, type_id, type_name, is_array, size, modifier", rows);
    case Basis::Types:
      add(0, "''", 0, "''", 0, 0);
      for (const Type& type : all_types()) {
        const WireType item{&type};
        add(item.oid(), name_of(item), type.size, quoted_text({&type.category, 1}), 0, type.array_oid);
        add(type.array_oid, name_of({&type, true}), -1, "'A'", item.oid(), 0);
      }
      return values("id, name, size, category, item_id, array_id", rows);
    case Basis::Settings:
      add("''", "''");
      for (const Settings::Entry& entry : context.settings.all())
        add(quoted_text(entry.name), quoted_text(entry.value));
      return values("name, setting", rows);
  }
  std::unreachable();
}

std::string query_of(const Relation& relation, const Context& context) {
  if (relation.basis != Basis::None) {
    return fmt::format("SELECT {} FROM {}, (SELECT db: {}, owner: {})", relation.selected,
                       rows_of(relation.basis, context), quoted_text(context.database),
                       quoted_text(context.settings.get("session_authorization")));
  }
  std::vector<std::string> nulls;
  for (const std::string_view column : absl::StrSplit(relation.selected, ',')) {
    const std::pair<std::string_view, std::string_view> parts = absl::StrSplit(column, ' ');
    nulls.push_back(fmt::format("{}: NULL::{}", parts.first, parts.second.empty() ? "INTEGER" : parts.second));
  }
  return fmt::format("SELECT {} LIMIT 0", tables::join(nulls));
}

}  // namespace

bool is_relation(std::string_view schema, std::string_view name) {
  return schema == (name.starts_with("pg_") ? "pg_catalog" : "information_schema") &&
         std::ranges::contains(kRelations, name, &Relation::name);
}

std::string define_relations(const std::set<std::string>& names, const Context& context) {
  std::vector<std::string> definitions;
  for (const std::string& name : names) {
    const Relation& relation = *std::ranges::find(kRelations, name, &Relation::name);
    definitions.push_back(fmt::format("{} AS ({})", tables::quoted_name(name), query_of(relation, context)));
  }
  return tables::join(definitions);
}

// It stays the same while other tables come and go.
std::uint32_t oid_of_table(std::string_view name) {
  constexpr std::uint32_t kFirstUserOid = 16'384;
  const std::string digits = tables::fingerprint_of(absl::AsciiStrToLower(name)).substr(0, 8);
  return kFirstUserOid + static_cast<std::uint32_t>(std::stoul(digits, nullptr, 16) >> 2);
}

}  // namespace precis::postgres
