-- PostgreSQL's catalog of the published tables. Each statement starts a line, where dialect.rs finds its name.
CREATE TEMP VIEW pg_served_types AS FROM (VALUES %TYPES%) AS t(stored, oid, typname, shown, typelem, typarray);
CREATE TEMP VIEW pg_served_tables AS
  SELECT oid, schema_oid, if(schema_name = 'main', 'public', schema_name) AS schema_name, name, kind, comment
  FROM (SELECT table_oid AS oid, schema_oid, database_name, schema_name, table_name AS name, 'r' AS kind, comment
        FROM duckdb_tables()
        UNION ALL SELECT view_oid, schema_oid, database_name, schema_name, view_name, 'v', comment
        FROM duckdb_views() WHERE NOT internal)
  WHERE database_name = current_database() AND schema_name <> '_decant' AND NOT starts_with(name, '_decant');
CREATE TEMP VIEW pg_served_columns AS
  SELECT t.oid AS relid, t.schema_name, t.name, c.column_name, c.column_index, c.is_nullable, c.comment,
    coalesce(y.oid, if(regexp_matches(c.data_type, '^(STRUCT|MAP|UNION)|\]$'), 114, 25)) AS type_oid,
    if(starts_with(c.data_type, 'DECIMAL'), c.numeric_precision, NULL) AS digits,
    if(starts_with(c.data_type, 'DECIMAL'), c.numeric_scale, NULL) AS scale
  FROM duckdb_columns() AS c JOIN pg_served_tables AS t ON t.oid = c.table_oid
  LEFT JOIN pg_served_types AS y ON y.stored = regexp_replace(c.data_type, '\(.*\)', '');
CREATE TEMP VIEW pg_namespace AS
  SELECT oid, if(schema_name = 'main', 'public', schema_name) AS nspname, 10 AS nspowner FROM duckdb_schemas()
  WHERE database_name = current_database() AND schema_name <> '_decant';
CREATE TEMP VIEW pg_class AS
  SELECT oid, name AS relname, schema_oid AS relnamespace, kind AS relkind, 10 AS relowner, 2 AS relam,
    0::SMALLINT AS relchecks, false AS relhasindex, false AS relhasrules, false AS relhastriggers,
    false AS relrowsecurity, false AS relforcerowsecurity, false AS relispartition, 0 AS reltablespace, 0 AS reloftype,
    'p' AS relpersistence, 'd' AS relreplident, 0 AS reltoastrelid, NULL::VARCHAR[] AS reloptions
  FROM pg_served_tables;
CREATE TEMP VIEW pg_attribute AS
  SELECT relid AS attrelid, column_name AS attname, type_oid AS atttypid, column_index::SMALLINT AS attnum,
    coalesce(digits * 65536 + scale + 4, -1) AS atttypmod, -1 AS attlen, NOT is_nullable AS attnotnull,
    false AS atthasdef, false AS attisdropped, '' AS attidentity, '' AS attgenerated, 0 AS attcollation
  FROM pg_served_columns;
CREATE TEMP VIEW pg_type AS
  SELECT DISTINCT oid, typname, (SELECT oid FROM pg_namespace WHERE nspname = 'public') AS typnamespace,
    'b' AS typtype, 0 AS typbasetype, -1 AS typtypmod, false AS typnotnull, typelem, typarray, ',' AS typdelim,
    0 AS typcollation, if(typelem = 0, '', 'array_in') AS typinput
  FROM pg_served_types;
CREATE TEMP VIEW pg_description AS
  SELECT oid AS objoid, 'pg_class' AS classoid, 0 AS objsubid, comment AS description FROM pg_served_tables
  UNION ALL SELECT relid, 'pg_class', column_index, comment FROM pg_served_columns;
CREATE TEMP VIEW pg_attrdef AS SELECT 0 AS adrelid, 0 AS adnum, '' AS adbin WHERE false;
CREATE TEMP VIEW pg_collation AS SELECT 0 AS oid, '' AS collname WHERE false;
CREATE TEMP VIEW pg_am AS SELECT 2 AS oid, 'heap' AS amname;
CREATE TEMP VIEW pg_database AS SELECT 1 AS oid, 'decant' AS datname, true AS datallowconn, false AS datistemplate;
CREATE TEMP VIEW pg_tables AS
  SELECT schema_name AS schemaname, name AS tablename, 'decant' AS tableowner FROM pg_served_tables WHERE kind = 'r';
CREATE TEMP VIEW pg_views AS
  SELECT schema_name AS schemaname, name AS viewname, 'decant' AS viewowner FROM pg_served_tables WHERE kind = 'v';
CREATE TEMP MACRO pg_get_userbyid(id) AS 'decant';
CREATE TEMP MACRO pg_served_get_expr(tree, rel) AS NULL::VARCHAR, (tree, rel, pretty) AS NULL::VARCHAR;
CREATE TEMP MACRO pg_served_table_is_visible(id) AS
  list_contains((SELECT list(served.oid) FROM pg_served_tables AS served WHERE served.schema_name = 'public'), id);
CREATE TEMP MACRO pg_served_format_type(id, modifier) AS
  (SELECT map(list(served.oid), list(served.shown)) FROM (SELECT DISTINCT oid, shown FROM pg_served_types) AS served)[id]
  || if(modifier >= 4, format('({},{})', (modifier - 4) // 65536, (modifier - 4) % 65536), '');
CREATE TEMP VIEW pg_information_schemata AS SELECT 'decant' AS catalog_name, nspname AS schema_name FROM pg_namespace;
CREATE TEMP VIEW pg_information_tables AS
  SELECT 'decant' AS table_catalog, schema_name AS table_schema, name AS table_name,
    if(kind = 'r', 'BASE TABLE', 'VIEW') AS table_type
  FROM pg_served_tables;
CREATE TEMP VIEW pg_information_columns AS
  SELECT 'decant' AS table_catalog, schema_name AS table_schema, name AS table_name, column_name,
    column_index AS ordinal_position, NULL::VARCHAR AS column_default, if(is_nullable, 'YES', 'NO') AS is_nullable,
    if(typelem = 0, shown, 'ARRAY') AS data_type, typname AS udt_name, digits AS numeric_precision,
    scale AS numeric_scale, NULL::INTEGER AS character_maximum_length
  FROM pg_served_columns JOIN (SELECT DISTINCT oid, typname, shown, typelem FROM pg_served_types) ON oid = type_oid;
