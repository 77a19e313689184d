-- One row of JSON for each table that the filter chooses. It takes no lock on any of them.
WITH RECURSIVE tree(root, oid) AS (
    SELECT c.oid, c.oid
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND ({filter})
    UNION ALL
    SELECT root, c.oid
    FROM tree JOIN pg_inherits ON inhparent = tree.oid JOIN pg_class c ON c.oid = inhrelid AND c.relispartition
), parts AS (
    SELECT root,
        json_agg(json_build_object('oid', c.oid::int8, 'file', relfilenode::int8) ORDER BY c.oid)
            FILTER (WHERE relkind <> 'p') AS leaves,
        array_agg(c.oid) AS oids,
        string_agg(relreplident::text, '') AS identities,
        bool_and(relpersistence = 'p' AND relkind IN ('r', 'p')) AS is_logged
    FROM tree JOIN pg_class c USING (oid) GROUP BY root
)
SELECT json_build_object(
    'schema', nspname,
    'table', relname,
    'is_partition', relispartition,
    'is_partitioned', relkind = 'p',
    'is_logged', is_logged,
    'identity', relreplident,
    'identities', identities,
    'is_owned', pg_has_role(relowner, 'USAGE'),
    'is_readable', has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'),
    'hides_rows', relrowsecurity AND row_security_active(c.oid),
    'is_published', EXISTS (
        SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
        WHERE prrelid = c.oid AND pubname = {publication}),
    'layout', json_build_object(
        'oid', c.oid::int8,
        'leaves', coalesce(leaves, '[]'),
        'last_column', relnatts,
        'key', ARRAY(
            SELECT attname FROM pg_index, unnest(indkey::int2[]) WITH ORDINALITY AS k(number, place), pg_attribute
            WHERE indrelid = c.oid AND indimmediate AND indisvalid AND place <= indnkeyatts
                AND CASE relreplident WHEN 'i' THEN indisreplident ELSE indisprimary END
                AND attrelid = c.oid AND attnum = number
            ORDER BY place),
        'columns', ARRAY(
            SELECT json_build_object(
                'number', attnum,
                'name', attname,
                'type_oid', atttypid::int8,
                'typmod', atttypmod,
                'base_oid', base.oid::int8,
                'base_typmod', base.typmod,
                'arrays', base.arrays,
                'labels', ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = base.oid ORDER BY pg_enum.oid),
                'is_generated', attgenerated <> '',
                'has_old_default', EXISTS (
                    SELECT FROM pg_attribute part
                    WHERE part.attrelid = ANY (oids) AND part.attname = a.attname AND part.atthasmissing))
            FROM pg_attribute a, LATERAL (
                -- Through domains and arrays, down to a plain type.
                WITH RECURSIVE chain(oid, typmod, arrays, depth) AS (
                    SELECT atttypid, atttypmod, 0, 0
                    UNION ALL
                    SELECT CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
                        CASE typtype WHEN 'd' THEN typtypmod ELSE typmod END,
                        arrays + (typtype <> 'd')::int, depth + 1
                    FROM chain JOIN pg_type USING (oid)
                    WHERE typtype = 'd' OR (typinput = 'array_in'::regproc AND typdelim = ','))
                SELECT * FROM chain ORDER BY depth DESC LIMIT 1) base
            WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
            ORDER BY attnum)))
FROM parts JOIN pg_class c ON c.oid = root JOIN pg_namespace n ON n.oid = relnamespace
ORDER BY c.oid
