-- Whether backend $1 is at work on a query, and not waiting for its client.
-- With $1 NULL, the asker is before its snapshot, where the only long wait is for a lock.
SELECT EXISTS (
    SELECT FROM pg_stat_activity
    WHERE (pid = $1 OR $1 IS NULL AND usename = session_user AND wait_event_type = 'Lock')
      AND state IN ('active', 'disabled')
      AND wait_event_type IS DISTINCT FROM 'Client'
)
