-- How many rows this transaction has deleted or updated in the tables $1 (oid[]) and their partitions, cascades included.
SELECT coalesce(sum(pg_stat_get_xact_tuples_deleted(leaf) + pg_stat_get_xact_tuples_updated(leaf)), 0)::bigint
FROM (SELECT unnest($1) UNION SELECT relid::oid FROM unnest($1) AS root, pg_partition_tree(root)) AS tables (leaf)
