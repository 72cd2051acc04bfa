-- Exports the transaction's snapshot, and says where in the cluster's history it stands.
SELECT pg_export_snapshot() AS id,
       pg_backend_pid() AS backend,
       pg_snapshot_xmin(pg_current_snapshot())::text::bigint AS xmin,
       pg_snapshot_xmax(pg_current_snapshot())::text::bigint AS xmax,
       gen_random_uuid()::text AS token,
       pg_is_in_recovery() AS standby,
       CASE WHEN NOT pg_is_in_recovery()
            THEN ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint END AS timeline,
       CASE WHEN pg_is_in_recovery() THEN NULL WHEN pg_current_wal_flush_lsn() < pg_current_wal_insert_lsn()
            THEN pg_current_wal_insert_lsn()::text END AS unflushed,
       current_database()::text AS database,
       current_setting('server_encoding') AS encoding,
       scale(0::money::numeric) AS money_scale,
       current_setting('TimeZone') AS "TimeZone",
       current_setting('IntervalStyle') AS "IntervalStyle",
       -- Settings that change what a value's text, a cast or a filter gives.
       concat_ws(';', current_user, current_setting('TimeZone'), current_setting('DateStyle'),
           current_setting('IntervalStyle'), current_setting('lc_monetary'), current_setting('search_path')) AS settings,
       has_function_privilege('pg_control_system()', 'EXECUTE')
           AND has_function_privilege('pg_control_recovery()', 'EXECUTE') AS may_identify_cluster
