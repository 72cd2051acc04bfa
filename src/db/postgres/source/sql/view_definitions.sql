-- A digest of the definition of view $1 (oid), and of every view that it reads.
WITH RECURSIVE used (oid) AS (
    SELECT $1
    UNION
    SELECT d.refobjid
    FROM used
    JOIN pg_rewrite r ON r.ev_class = used.oid
    JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid AND d.refclassid = 'pg_class'::regclass
)
SELECT md5(string_agg(r.ev_action::text, '' ORDER BY r.oid)) FROM used JOIN pg_rewrite r ON r.ev_class = used.oid
