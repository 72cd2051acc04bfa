<?xml version="1.0" encoding="UTF-8"?>
<!--
  The SQL that decant sends. To change a statement, copy its block into a file of your own and name that file with
  the sql-templates option. See docs/sql-templates.md.

  decant replaces each %TAG% with SQL that is already quoted. Write %% for a percent sign before capital letters.
-->
<CustomSQLs>

  <!-- Reads rows. %FILTER% holds the user's condition and a range of blocks. -->
  <SqlQuery name="POSTGRES_READ_ROWS">SELECT %COLUMNS% FROM %TABLE% WHERE %FILTER%</SqlQuery>

  <!-- Reads heap pages. The function stands in the select list, where its result is streamed. -->
  <SqlQuery name="POSTGRES_READ_PAGES">SELECT _decant.read_pages(%TABLE%, %FIRST_BLOCK%, %END_BLOCK%)</SqlQuery>

  <!-- PostgreSQL as a target. -->
  <SqlQuery name="POSTGRES_CREATE_SCHEMA">CREATE SCHEMA IF NOT EXISTS %SCHEMA%</SqlQuery>
  <!-- Creates a table that is to be published. %STORAGE% holds its parameters and tablespace. -->
  <SqlQuery name="POSTGRES_CREATE_TABLE">CREATE %PERSISTENCE% TABLE %TABLE% (%COLUMN_DEFINITIONS%) %STORAGE%</SqlQuery>
  <!-- Writes one chunk to the staging table. It must be a binary COPY that takes every row. -->
  <SqlQuery name="POSTGRES_INSERT_ROWS">COPY %TABLE% (%COLUMNS%) FROM STDIN (FORMAT binary)</SqlQuery>
  <!-- %DEFINITION% starts with USING. -->
  <SqlQuery name="POSTGRES_CREATE_INDEX">CREATE %UNIQUE% INDEX %INDEX% ON %TABLE% %DEFINITION%</SqlQuery>
  <SqlQuery name="POSTGRES_DROP_INDEX">DROP INDEX %INDEX%</SqlQuery>
  <SqlQuery name="POSTGRES_ANALYZE_TABLE">ANALYZE %TABLE%</SqlQuery>
  <!-- Publishing by swap renames both tables and drops the old one, in one transaction. -->
  <SqlQuery name="POSTGRES_RENAME_TABLE">ALTER TABLE %TABLE% RENAME TO %NEW_NAME%</SqlQuery>
  <SqlQuery name="POSTGRES_DROP_TABLE">DROP TABLE %TABLE%</SqlQuery>
  <!-- Publishing by refill. TRUNCATE would block readers, and show older snapshots an empty table. -->
  <SqlQuery name="POSTGRES_TRUNCATE_TABLE">DELETE FROM %TABLE%</SqlQuery>
  <SqlQuery name="POSTGRES_INSERT_STAGED">
    INSERT INTO %TABLE% (%COLUMNS%) OVERRIDING SYSTEM VALUE SELECT %COLUMNS% FROM %STAGING% AS s
  </SqlQuery>
  <!-- A merge. t is a row of the table and s a staged one. %DIFFERS% holds unless they are equal in every bit. -->
  <SqlQuery name="POSTGRES_UPDATE_MATCHED">
    UPDATE %TABLE% AS t SET %ASSIGNMENTS% FROM %STAGING% AS s WHERE %SAME_KEY% AND %DIFFERS%
  </SqlQuery>
  <!-- Stands in for the update where rows exchange their unique values. -->
  <SqlQuery name="POSTGRES_DELETE_MATCHED">DELETE FROM %TABLE% AS t USING %STAGING% AS s WHERE %SAME_KEY% AND %DIFFERS%</SqlQuery>
  <SqlQuery name="POSTGRES_KEY_EXISTS">SELECT FROM %TABLE% AS t WHERE %SAME_KEY%</SqlQuery>
  <SqlQuery name="POSTGRES_INSERT_MISSING">
    INSERT INTO %TABLE% (%COLUMNS%) OVERRIDING SYSTEM VALUE SELECT %COLUMNS% FROM %STAGING% AS s WHERE NOT EXISTS (%KEY_EXISTS%)
  </SqlQuery>
  <!-- Mirrors deletes. %VANISHED% holds for the rows that the source no longer has. -->
  <SqlQuery name="POSTGRES_DELETE_VANISHED">DELETE FROM %TABLE% AS t WHERE %VANISHED%</SqlQuery>

  <!-- DuckDB as a target. -->
  <SqlQuery name="DUCKDB_CREATE_SCHEMA">CREATE SCHEMA IF NOT EXISTS %SCHEMA%</SqlQuery>

  <!-- Creates the staging table, which becomes the published one. -->
  <SqlQuery name="DUCKDB_CREATE_TABLE">CREATE TABLE %TABLE% (%COLUMN_DEFINITIONS%)</SqlQuery>

  <!-- Writes one chunk to the staging table. It must insert every row of %ROWS%. -->
  <SqlQuery name="DUCKDB_INSERT_ROWS">INSERT INTO %TABLE% (%COLUMNS%) SELECT %COLUMNS% FROM %ROWS%</SqlQuery>

  <SqlQuery name="DUCKDB_CREATE_INDEX">CREATE %UNIQUE% INDEX %INDEX% ON %TABLE% %DEFINITION%</SqlQuery>
  <SqlQuery name="DUCKDB_DROP_INDEX">DROP INDEX %INDEX%</SqlQuery>
  <!-- Only a plan's commands and actions use it, since DuckDB keeps statistics as it writes. -->
  <SqlQuery name="DUCKDB_ANALYZE_TABLE">ANALYZE %TABLE%</SqlQuery>

  <!-- Publishing by swap drops the old table and renames the staging table, in one transaction. -->
  <SqlQuery name="DUCKDB_DROP_TABLE">DROP TABLE IF EXISTS %TABLE%</SqlQuery>
  <SqlQuery name="DUCKDB_RENAME_TABLE">ALTER TABLE %TABLE% RENAME TO %NEW_NAME%</SqlQuery>

  <!-- Publishing by refill empties a table that the user defined and fills it from staging, in one transaction. -->
  <SqlQuery name="DUCKDB_TRUNCATE_TABLE">DELETE FROM %TABLE%</SqlQuery>
  <SqlQuery name="DUCKDB_INSERT_STAGED">INSERT INTO %TABLE% (%COLUMNS%) SELECT %COLUMNS% FROM %STAGING%</SqlQuery>

  <!--
    A merge runs in one transaction. In these blocks, t is a row of the table and s a staged row or key.
    Rows that the table has are deleted and inserted again, which DuckDB does far faster than it updates them.
    That takes DUCKDB_DELETE_MATCHED and DUCKDB_INSERT_STAGED. Where the user defined the table or edited their
    blocks, DUCKDB_UPDATE_MATCHED and DUCKDB_INSERT_MISSING run instead.
  -->
  <SqlQuery name="DUCKDB_DELETE_MATCHED">DELETE FROM %TABLE% AS t USING %STAGING% AS s WHERE %SAME_KEY%</SqlQuery>
  <SqlQuery name="DUCKDB_UPDATE_MATCHED">UPDATE %TABLE% AS t SET %ASSIGNMENTS% FROM %STAGING% AS s WHERE %SAME_KEY%</SqlQuery>
  <SqlQuery name="DUCKDB_KEY_EXISTS">SELECT 1 FROM %TABLE% AS t WHERE %SAME_KEY%</SqlQuery>
  <SqlQuery name="DUCKDB_INSERT_MISSING">
    INSERT INTO %TABLE% (%COLUMNS%) SELECT %COLUMNS% FROM %STAGING% AS s WHERE NOT EXISTS (%KEY_EXISTS%)
  </SqlQuery>

  <!-- Mirrors deletes. %COMPARED% holds for the rows whose keys, if the source still has them, are in %KEYS%. -->
  <SqlQuery name="DUCKDB_DELETE_VANISHED">
    DELETE FROM %TABLE% AS t WHERE %COMPARED% AND NOT EXISTS (SELECT 1 FROM %KEYS% AS s WHERE %SAME_KEY%)
  </SqlQuery>

  <!-- Appends to a table with no key. %RECENT% holds for its rows that may have been read again. -->
  <SqlQuery name="DUCKDB_INSERT_UNSEEN">
    INSERT INTO %TABLE% (%COLUMNS%) SELECT %COLUMNS% FROM %STAGING% EXCEPT ALL SELECT %COLUMNS% FROM %TABLE% WHERE %RECENT%
  </SqlQuery>

  <!-- ClickHouse as a target. Each load builds the table's next version, and exchanges the two. -->
  <SqlQuery name="CLICKHOUSE_CREATE_DATABASE">CREATE DATABASE IF NOT EXISTS %DATABASE% ENGINE = Atomic</SqlQuery>
  <SqlQuery name="CLICKHOUSE_CREATE_TABLE">CREATE TABLE %TABLE% (%COLUMN_DEFINITIONS%) ENGINE = %ENGINE%</SqlQuery>
  <!-- Writes part of a chunk. It must take every row, in the Native format. -->
  <SqlQuery name="CLICKHOUSE_INSERT_ROWS">INSERT INTO %TABLE% (%COLUMNS%) FORMAT Native</SqlQuery>
  <!-- In a merge, the next version starts as links to the table's parts, and loses the rows that change or go. -->
  <SqlQuery name="CLICKHOUSE_DELETE_ROWS">DELETE FROM %TABLE% WHERE %CONDITION%</SqlQuery>
  <SqlQuery name="CLICKHOUSE_INSERT_STAGED">INSERT INTO %TABLE% (%COLUMNS%) SELECT %COLUMNS% FROM %STAGING%</SqlQuery>
  <SqlQuery name="CLICKHOUSE_EXCHANGE_TABLES">EXCHANGE TABLES %NEXT% AND %TABLE%</SqlQuery>
  <SqlQuery name="CLICKHOUSE_DROP_TABLE">DROP TABLE IF EXISTS %TABLES%</SqlQuery>
  <!-- Only a plan's commands and actions use these. -->
  <SqlQuery name="CLICKHOUSE_TRUNCATE_TABLE">TRUNCATE TABLE %TABLE%</SqlQuery>
  <SqlQuery name="CLICKHOUSE_ANALYZE_TABLE">OPTIMIZE TABLE %TABLE%</SqlQuery>

</CustomSQLs>
