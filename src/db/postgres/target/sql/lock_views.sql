-- A statement that locks each view on table $1 (oid), and changes nothing. LOCK would take its other tables too.
SELECT format('ALTER VIEW %s OWNER TO %s', v.oid::regclass, v.relowner::regrole)
FROM pg_class v
WHERE v.relkind = 'v' AND v.oid IN (
    SELECT r.ev_class FROM pg_depend d JOIN pg_rewrite r ON r.oid = d.objid
    WHERE d.classid = 'pg_rewrite'::regclass AND d.refclassid = 'pg_class'::regclass AND d.refobjid = $1)
ORDER BY v.oid
