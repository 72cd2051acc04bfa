-- The planner's statistics on each column of table $2 (text) in schema $1 (text).
SELECT DISTINCT ON (attname)
       attname::text AS name,
       -- A negative number is a share of the rows.
       n_distinct::float8,
       -- Neighbouring rows are often equal if the column is in order, or if one value or NULL fills most of it.
       coalesce(abs(correlation) > 0.5, true) OR greatest(null_frac, most_common_freqs[1]) > 0.8 AS may_have_runs
FROM pg_stats
WHERE schemaname = $1::name AND tablename = $2::name AND n_distinct <> 0
ORDER BY attname, inherited DESC
