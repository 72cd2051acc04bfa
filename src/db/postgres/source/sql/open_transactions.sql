-- The transactions of other sessions in this database, even those that have not written yet. Autovacuum has no user.
SELECT ARRAY(
    SELECT l.virtualxid
    FROM pg_locks l
    JOIN pg_stat_activity a USING (pid)
    WHERE l.locktype = 'virtualxid' AND l.mode = 'ExclusiveLock' AND l.granted
      AND pid <> pg_backend_pid() AND a.datname = current_database() AND a.usesysid IS NOT NULL
    ORDER BY 1
)
