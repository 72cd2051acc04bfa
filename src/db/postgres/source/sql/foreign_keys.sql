-- Every foreign key: the schema and name of its table, those of the table that it points at, and its columns.
SELECT child_schema.nspname::text, child.relname::text, parent_schema.nspname::text, parent.relname::text,
       ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey) ORDER BY attnum)
FROM pg_constraint
JOIN pg_class child ON child.oid = conrelid
JOIN pg_namespace child_schema ON child_schema.oid = child.relnamespace
JOIN pg_class parent ON parent.oid = confrelid
JOIN pg_namespace parent_schema ON parent_schema.oid = parent.relnamespace
WHERE contype = 'f' AND conparentid = 0
ORDER BY 1, 2, conname
