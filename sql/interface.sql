-- The public interface. Programs depend on all of it: a line here may be added to, never changed.
\pset format unaligned
\pset tuples_only on

CREATE TEMP VIEW members AS
SELECT objid, extnamespace FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
WHERE extname = 'backfill' AND deptype = 'e';

SELECT format(E'%s(\n    %s\n)%s', proname,
              replace(pg_get_function_arguments(p.oid), ', ', E',\n    '),
              ' RETURNS ' || pg_get_function_result(p.oid))
FROM pg_proc p JOIN members ON objid = p.oid AND pronamespace = extnamespace
WHERE proname NOT LIKE 'backfill\_bound\_%'
ORDER BY proname, pronargs;

SELECT format(E'%s\n    %s', relname,
              string_agg(attname || ' ' || format_type(atttypid, NULL), E'\n    ' ORDER BY attnum))
FROM pg_class c JOIN members ON objid = c.oid AND relnamespace = extnamespace
JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
GROUP BY relname ORDER BY relname;

LOAD 'backfill';
SELECT name, vartype, context FROM pg_settings WHERE name LIKE 'backfill.%' ORDER BY name;
