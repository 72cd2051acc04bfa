-- The page-read function, if there is one, and whether this role may call it.
SELECT obj_description(p.oid, 'pg_proc') AS format,
       p.prosecdef AND owner.rolsuper AS from_superuser,
       has_function_privilege(p.oid, 'EXECUTE') AND has_schema_privilege(n.oid, 'USAGE') AS granted
FROM pg_proc p
JOIN pg_namespace n ON n.oid = p.pronamespace
JOIN pg_roles owner ON owner.oid = p.proowner
WHERE n.nspname = '_decant' AND p.proname = 'read_pages'
