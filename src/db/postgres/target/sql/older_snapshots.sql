-- How many readers may have a snapshot from before transaction $1 (text), on this server or on a standby that reports.
-- decant's own connections are left out: they read a table only once they have locked it.
SELECT (
    SELECT count(*) FROM pg_stat_activity
    WHERE (datname = current_database() OR datid IS NULL) AND usesysid IS NOT NULL AND pid <> pg_backend_pid()
      AND application_name <> 'decant' AND age(backend_xmin) >= age($1::xid8::xid)
) + (SELECT count(*) FROM pg_replication_slots WHERE active AND age(xmin) >= age($1::xid8::xid))
