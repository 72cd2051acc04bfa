-- The cluster's identifier, and the timeline that a standby has replayed to. Some hosts deny these functions.
SELECT system_identifier::text AS cluster, min_recovery_end_timeline::bigint AS timeline
FROM pg_control_system(), pg_control_recovery()
