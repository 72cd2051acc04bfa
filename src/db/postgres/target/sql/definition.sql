-- All that decant needs to know of relation $1 (oid), as one JSON document. "indexes" comes from index_definitions.sql.
WITH RECURSIVE below (oid) AS (
    SELECT $1 UNION SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = below.oid
), above (oid) AS (
    SELECT $1 UNION SELECT inhparent FROM pg_inherits JOIN above ON inhrelid = above.oid
), family AS (
    TABLE below UNION TABLE above
), dependents AS (
    SELECT classid, objid, refobjsubid, deptype FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = $1
)
SELECT json_build_object(
    'oid', t.oid::bigint,
    'kind', t.relkind,
    'unlogged', t.relpersistence = 'u',
    'is_owner', pg_has_role(t.relowner, 'USAGE'),
    'tablespace', (SELECT spcname FROM pg_tablespace WHERE oid = t.reltablespace),
    'parameters', ARRAY(
        SELECT format('%s%I = %L', CASE WHEN c.oid <> t.oid THEN 'toast.' END, option_name, option_value)
        FROM pg_class c, pg_options_to_table(c.reloptions) WHERE c.oid IN (t.oid, t.reltoastrelid)),
    'family', ARRAY(
        SELECT (SELECT json_build_array(nspname, relname)
                FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = family.oid)
        FROM family ORDER BY family.oid),
    'has_triggers', t.relhasrules OR EXISTS (SELECT FROM pg_trigger JOIN below ON tgrelid = below.oid WHERE NOT tgisinternal),
    'columns', ARRAY(
        SELECT json_build_object(
            'name', a.attname,
            'data_type', format_type(a.atttypid, a.atttypmod),
            -- The type inside all domains, with [] if an array was on the way.
            'base', (
                WITH RECURSIVE chain (oid, brackets, depth) AS (
                    SELECT a.atttypid, '', 0
                    UNION ALL
                    SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
                           CASE typtype WHEN 'd' THEN brackets ELSE '[]' END, depth + 1
                    -- OFFSET keeps the planner from scanning every type for each column.
                    FROM chain, LATERAL (
                        SELECT typtype, typbasetype, typelem FROM pg_type
                        WHERE oid = chain.oid AND (typtype = 'd' OR typcategory = 'A' AND typstorage <> 'p') OFFSET 0) AS outer_type
                ) SELECT format_type(oid, -1) || brackets FROM chain ORDER BY depth DESC LIMIT 1),
            'collation', nullif(nullif(a.attcollation, y.typcollation), 0)::regcollation::text,
            'not_null', a.attnotnull,
            'default', (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = t.oid AND adnum = a.attnum),
            'identity', a.attidentity,
            'generated', a.attgenerated <> '',
            'settings', array_remove(ARRAY[
                'STATISTICS ' || nullif(a.attstattarget, -1),
                '(' || array_to_string(a.attoptions, ', ') || ')',
                'COMPRESSION ' || CASE a.attcompression WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END,
                'STORAGE ' || CASE nullif(a.attstorage, y.typstorage)
                    WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL' WHEN 'm' THEN 'MAIN' WHEN 'x' THEN 'EXTENDED' END
            ], NULL),
            'in_view', EXISTS (SELECT FROM dependents WHERE refobjsubid = a.attnum AND classid = 'pg_rewrite'::regclass),
            'in_use', EXISTS (
                SELECT FROM dependents
                WHERE refobjsubid = a.attnum AND classid <> 'pg_attrdef'::regclass AND NOT (classid = 'pg_constraint'::regclass
                    AND objid IN (SELECT oid FROM pg_constraint WHERE conrelid = t.oid AND contype IN ('p', 'n')))))
        FROM pg_attribute a JOIN pg_type y ON y.oid = a.atttypid
        WHERE a.attrelid = t.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum),
    'indexes', ARRAY(
        SELECT json_build_object(
            'name', i.name, 'unique', i.is_unique, 'columns', i.columns, 'body', i.body, 'tablespace', i.tablespace,
            'clustered', i.is_clustered,
            'comment', obj_description(i.indexrelid, 'pg_class'),
            'constraint', (
                SELECT json_build_object(
                    'primary', contype = 'p',
                    'timing', CASE WHEN condeferred THEN 'INITIALLY DEFERRED' WHEN condeferrable THEN 'DEFERRABLE' ELSE '' END,
                    'comment', obj_description(oid, 'pg_constraint'))
                FROM pg_constraint WHERE conindid = i.indexrelid AND conrelid = t.oid AND contype IN ('p', 'u')),
            'is_needed', EXISTS (SELECT FROM pg_constraint WHERE conindid = i.indexrelid AND contype IN ('f', 'x'))
                OR EXISTS (SELECT FROM pg_index WHERE indexrelid = i.indexrelid AND indisreplident)
                OR EXISTS (SELECT FROM pg_inherits WHERE i.indexrelid IN (inhrelid, inhparent)))
        FROM (%INDEXES%) AS i WHERE i.is_valid ORDER BY i.is_primary DESC, i.name),
    'constraints', ARRAY(
        SELECT json_build_object(
            'name', conname,
            'body', regexp_replace(pg_get_constraintdef(oid), ' NOT VALID$', ''),
            'refers_to', nullif(confrelid, 0)::bigint,
            'deferrable', condeferrable,
            'columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = t.oid AND attnum = ANY (conkey)),
            'comment', obj_description(oid, 'pg_constraint'))
        FROM pg_constraint WHERE conrelid = t.oid AND contype IN ('c', 'f') AND coninhcount = 0 AND conparentid = 0
        ORDER BY conname),
    'referrers', ARRAY(
        SELECT json_build_object(
            'oid', conrelid::bigint,
            'table', conrelid::regclass::text,
            'columns', ARRAY(
                SELECT json_build_array(theirs.attname, ours.attname) FROM unnest(conkey, confkey) AS pair (child, parent)
                JOIN pg_attribute theirs ON theirs.attrelid = conrelid AND theirs.attnum = child
                JOIN pg_attribute ours ON ours.attrelid = confrelid AND ours.attnum = parent))
        FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 AND confrelid IN (TABLE family) ORDER BY oid),
    -- Why a swap would lose something. It lists what a swap carries over, so anything unknown stands in the way.
    'obstacle', CASE
        WHEN t.relkind = 'p' OR (SELECT count(*) > 1 FROM family) THEN 'it has partitions, children or a parent'
        WHEN NOT pg_has_role(t.relowner, 'USAGE') THEN 'this role does not own it'
        WHEN NOT has_schema_privilege(t.relnamespace, 'CREATE') THEN 'this role may not create tables in its schema'
        WHEN t.relrowsecurity OR t.relforcerowsecurity THEN 'it has row security'
        WHEN t.reloftype <> 0 OR t.relreplident <> 'd' OR t.relam <> (SELECT oid FROM pg_am WHERE amname = 'heap')
            OR EXISTS (SELECT FROM pg_seclabel WHERE objoid = t.oid)
            OR EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = t.oid AND deptype = 'e')
            THEN 'it has a type, replica identity, access method, label or extension of its own'
        WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = t.oid AND (attidentity <> '' OR attgenerated <> ''))
            THEN 'it has identity or generated columns'
        WHEN EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = t.oid) OR EXISTS (SELECT FROM pg_publication)
            AND EXISTS (SELECT FROM pg_publication p, pg_get_publication_tables(p.pubname::text) WHERE relid = t.oid)
            THEN 'it is replicated'
        WHEN EXISTS (
            SELECT FROM (SELECT t.relacl UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = t.oid) AS lists (list),
                aclexplode(list) WHERE grantor <> t.relowner) THEN 'a role other than its owner has granted access to it'
        WHEN EXISTS (SELECT FROM pg_index WHERE indrelid = t.oid AND NOT indisvalid) THEN 'it has an index that is not valid'
        WHEN EXISTS (SELECT FROM pg_index JOIN pg_attribute ON attrelid = indexrelid WHERE indrelid = t.oid AND attstattarget >= 0)
            THEN 'it has an index with a statistics target'
        WHEN EXISTS (
            SELECT FROM pg_constraint WHERE conrelid = t.oid AND (pg_get_constraintdef(oid) LIKE '% WITHOUT OVERLAPS)%'
                OR contype = 'n' AND (conname !~ '_not_null[0-9]*$' OR obj_description(oid, 'pg_constraint') IS NOT NULL)))
            THEN 'it has a temporal key, or a NOT NULL with a name or comment of its own'
        ELSE (
            SELECT pg_describe_object(classid, objid, 0) || ' depends on it' FROM (
                SELECT classid, objid FROM dependents WHERE NOT CASE classid
                    WHEN 'pg_type'::regclass THEN objid = t.reltype
                    WHEN 'pg_class'::regclass THEN (SELECT relkind IN ('t', 'i', 'S') FROM pg_class WHERE oid = objid)
                    WHEN 'pg_attrdef'::regclass THEN deptype = 'a'
                    WHEN 'pg_trigger'::regclass THEN (SELECT tgisinternal FROM pg_trigger WHERE oid = objid)
                    WHEN 'pg_constraint'::regclass THEN (
                        SELECT conrelid = t.oid AND confrelid <> t.oid AND contype IN ('p', 'u', 'c', 'f', 'n')
                        FROM pg_constraint WHERE oid = objid)
                    WHEN 'pg_rewrite'::regclass THEN (
                        SELECT v.relkind = 'v' AND r.rulename = '_RETURN' AND v.relpersistence <> 't'
                            AND pg_has_role(v.relowner, 'USAGE') AND has_schema_privilege(v.relnamespace, 'CREATE')
                        FROM pg_rewrite r JOIN pg_class v ON v.oid = r.ev_class WHERE r.oid = objid)
                    ELSE false END
                UNION ALL
                SELECT classid, objid FROM pg_depend
                WHERE refclassid = 'pg_type'::regclass AND deptype <> 'i'
                  AND refobjid IN (t.reltype, (SELECT typarray FROM pg_type WHERE oid = t.reltype))
            ) AS others ORDER BY classid, objid LIMIT 1)
    END
)::text
FROM pg_class t WHERE t.oid = $1
