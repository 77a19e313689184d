"""Values of each type, and expressions over them, for comparing Spark's dialect with Spark."""

import itertools
import random

ROWS = 48


def quoted(*texts):
    return ["'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'" for text in texts]


# A column's name, its type, and its values as SQL. The table has each twice, as `i` and `i2`.
COLUMNS = {
    "b": ("BOOLEAN", ["true", "false"]),
    "y": ("TINYINT", ["0", "1", "-1", "7", "127", "-128"]),
    "n": ("INT", ["0", "1", "2", "3", "-1", "-2", "5", "12"]),
    "i": ("INT", ["0", "1", "-1", "7", "-15", "255", "1250", "2147483647", "-2147483648"]),
    "l": ("BIGINT", ["0", "3", "-8", "1700000000", "-86401", "9007199254740993", "9223372036854775807"]),
    "f": ("FLOAT", quoted("0", "1.5", "-2.5", "0.1", "16777217", "NaN", "Infinity")),
    "d": ("DOUBLE", quoted("0", "-0.0", "1", "0.5", "-2.5", "1.005", "100", "1e7", "1e-4", "12345.678", "1e300", "NaN", "-Infinity")),
    "m": ("DECIMAL(10,2)", ["0", "1", "-0.05", "2.5", "-7.45", "19.99", "99999999.99"]),
    "w": ("DECIMAL(38,18)", ["0", "0.000000000000000001", "3.141592653589793238", "-2.5", "12345678901234567890.5"]),
    "s": ("STRING", quoted("", " ", "a", "A b", "hello world", " xax ", "aaa", "größe", "日本語", "a,b,,c,", "a.b.c", "100%", "it's", "x\ny", "ab12 cd345", "line\n", "😀!", "Robert")),
    "k": ("STRING", quoted("", "a", "x", ",", ".", "l", " ", "ab", "ö")),
    "q": ("STRING", quoted("1", " 12 ", "-7", "+3", "1.5", "-2.5", ".5", "5.", "1e3", "1.5d", "007", "300", "abc", "", "NaN", "inf", "true", "N", "1,000", "99999999999", "0.125")),
    "u": ("STRING", quoted("2024-01-31", "2024-2-9", "2024", "2024-03", "2024-02-30", "2024-01-31 10:20:30", "2024-01-31T10:20:30.123456789", "2024-01-31 10:20", "2024-01-31 10:20:30+02:00", "2024-01-31 10:20:30Z", "2024-07-01 00:00:00 Europe/Berlin", " 1999-12-31 ", "2024-01-31 25:00:00", "2024-01-31 junk", "31/01/2024", "20240131", "x", "")),
    "a": ("DATE", quoted("2024-01-31", "2024-02-29", "2023-01-01", "1969-12-31", "2020-12-31", "2024-03-31", "1900-03-01", "9000-06-15")),
    "t": ("TIMESTAMP", quoted("2024-01-31 10:20:30", "2024-02-29 23:59:59.999999", "1969-12-31 23:59:59.5", "2024-03-31 02:30:00", "2024-10-27 02:30:00", "2023-01-01 00:00:00", "3000-01-01 12:00:00.12")),
    "z": ("TIMESTAMP_NTZ", quoted("2024-01-31 10:20:30", "1969-12-31 23:59:59.5")),
    "x": ("BINARY", ["X''", "X'41'", "X'00ff10'"]),
    "j": ("STRING", quoted('{"a": 1, "b": "x"}', '{"a": {"b": [1, 2.50, {"c": null}]}, "b": null}', '{"a": "2", "b": 1e2}', '[1, "two", null]', '[{"a": 1}, {"a": 2}, {}]', '{"a": [1, 2]}', '{"a": ["only"]}', "{'a': 5}", '{"a": 1} tail', '{"a": 1', '{"a": 1.5, "b": "é\\n\\u0041"}', '{"a": true, "c d": 3}', '{"a": 3000000000}', "{}", "[]", "", "7", '"text"', "null")),
    "r": ("ARRAY<INT>", ["array()", "array(1)", "array(3, 1, 2)", "array(1, NULL, 1)", "array(NULL)"]),
    "e": ("ARRAY<STRING>", ["array()", "array('a')", "array('b', NULL, 'a', '')"]),
    "p": ("MAP<STRING, INT>", ["map('a', 1)", "map('x', CAST(NULL AS INT), 'a', 2)"]),
    "o": ("STRUCT<id: INT, name: STRING>", ["named_struct('id', 1, 'name', 'a')", "named_struct('id', 2, 'name', CAST(NULL AS STRING))"]),
}  # fmt: skip
TYPES = {name + suffix: kind for name, (kind, _) in COLUMNS.items() for suffix in ("", "2")}


def rows():
    """Each value occurs, and so does NULL, in a random order."""
    chance = random.Random(1)
    columns = []
    for name in TYPES:
        values = list(itertools.islice(itertools.cycle([*COLUMNS[name[0]][1], "NULL"]), ROWS))
        columns.append(chance.sample(values, ROWS))
    return list(zip(*columns, strict=True))


def each(form, *choices):
    """Each of `choices` lists, with `|` between them, what may stand for one `{}`."""
    return [form.format(*picks) for picks in itertools.product(*(it.split("|") for it in choices))]


def listed(text):
    return [part.strip() for line in text.strip().splitlines() for part in line.split(" ; ")]


NUMBERS = "y|i|l|f|d|m|w|q"
PAIRS = "y {} y2|i {} i2|i {} l|l {} n|i {} f|l {} d|d {} d2|m {} m2|m {} i|m {} 3|w {} w2|m {} w|m {} d|q {} i|q {} m|n {} 2|2 {} 3.0|i {} NULL"
PATTERNS = r"'a'|'a*'|''|'\\d+'|'(\\w+) (\\w+)'|'^.'|'.$'|'\\s+$'|'[,.]'|'(?i)A'|'\\p{Alpha}+'|'[^\\W\\d]'|k"

OPERATORS = [
    *(pair.format(sign) for pair in PAIRS.split("|") for sign in ["+", "-", "*", "/", "%", "=", "<", "<=>"]),
    *each("i {} n", "div|&|^|<>|!=|==|>|>=|<=|IS DISTINCT FROM|IS NOT DISTINCT FROM"),
    *each("{} {} {}", "a|t|z", "=|<", "a2|t2|u|'2024-01-31'"),
    *each("CAST({} AS {})", NUMBERS + "|b", "TINYINT|INT|BIGINT|FLOAT|DOUBLE|STRING"),
    *each("CAST({} AS {})", NUMBERS, "DECIMAL(10,1)|DECIMAL(38,10)"),
    *each("CAST({} AS {})", "u|a|t|z", "DATE|TIMESTAMP|TIMESTAMP_NTZ|STRING"),
    *each("try_cast({} AS {})", "q|l|d|m", "TINYINT|INT|DECIMAL(3,1)"),
    *each("CAST({} AS BOOLEAN)", "q|i|d"),
    *each("{}({})", "-|+", NUMBERS),
    *each("b IS {}", "NULL|NOT NULL|TRUE|NOT TRUE|FALSE|NOT FALSE|UNKNOWN"),
    *each("s {} {}", "LIKE|NOT LIKE|ILIKE", r"'a%'|'_'|'%\\%'|k"),
    *each("s RLIKE {}", PATTERNS),
    *each("extract({} FROM t)", "YEAR|QUARTER|MONTH|WEEK|DAY|DOW|DAYOFWEEK_ISO|DOY|HOUR|MINUTE|SECOND"),
    *listed(r"""
        i | n ; ~i ; NOT b ; !b ; b AND b2 ; b OR b2 ; b = q ; s < s2 ; x = x2 ; s NOT RLIKE 'a' ; s REGEXP 'b'
        s || k ; s || i || d || m || a || t || b ; 'p' || n % 2 ; r || r2 ; 1 + 2 * 3 ; 7 / 2 ; 2 / 3.0 ; 1 / 0
        i IN (1, 7) ; i NOT IN (1, NULL) ; q IN (1, 7) ; i IN ('1', '07') ; d IN (0, 1) ; m IN (1, 2.5) ; a IN ('2024-01-31')
        i BETWEEN n AND 255 ; q NOT BETWEEN 1 AND 5 ; a BETWEEN '2024-01-01' AND '2024-2-29'
        CASE WHEN b THEN i WHEN b2 THEN m END ; CASE n WHEN 1 THEN 'one' WHEN '2' THEN d ELSE l END
        CASE WHEN n = 0 THEN 0 ELSE 10 div n END ; r[n] ; r[0] ; p['a'] ; p[k] ; o.name ; array(o)[0].id
        a + n ; a - 1 ; n + a ; a + INTERVAL 1 MONTH ; a - INTERVAL '2' DAY ; a + INTERVAL 90 MINUTES
        t + INTERVAL 1 MONTH ; t - INTERVAL 36 HOURS ; t + INTERVAL '1 day 2 hours' ; z + INTERVAL 1 YEAR
        CAST(l AS TIMESTAMP) ; CAST(t AS BIGINT) ; CAST(t AS DOUBLE) ; CAST(s AS BINARY) ; CAST(r AS ARRAY<STRING>)
        1L ; 1S ; 1Y ; 1.5D ; 1.5F ; 1.50BD ; 2BD ; 1e2 ; 3000000000 ; 10000000000000000000 ; -2147483648 ; .5 ; X'1a'
        "text" ; 'a\tb\\d\u00e9\'' ; r'\d' ; 'a' 'b' ; 'it''s' ; DATE '2024-01-31' ; TIMESTAMP '2024-01-31 10:00:00'
        substring(s FROM 2 FOR 2) ; position(k IN s) ; trim(BOTH k FROM s) ; trim(LEADING 'a' FROM s) ; trim(TRAILING 'a' FROM s)
        CASE WHEN i IN (SELECT n FROM v) THEN 1 END ; (SELECT max(n) FROM v)
    """),
]  # fmt: skip

FUNCTIONS = [
    *each("{}(b, {})", "if|iff", "i, l|m, d|i, s|a, t|m, w|1, 2"),
    *each("{}({})", "coalesce|nvl|ifnull|greatest|least|nullif|equal_null", "i, l|m, i|d, f|s, s2|a, t"),
    *each("{}({})", "isnull|isnotnull|isnan|string|boolean|tinyint|smallint|int|bigint|float|double", "q|d"),
    *each("{}({})", "abs|negative|positive|sign|signum|round|ceil|ceiling|floor|rint", NUMBERS),
    *each("round({}, {})", NUMBERS, "1|2|-1|-2|20"),
    *each("{}({})", "sqrt|cbrt|exp|ln|log|log2|log10|sin|cos|tan|asin|acos|atan|degrees|radians", "d|n"),
    *each("{}({})", "pow|power|log|atan2|nanvl|mod|try_divide", "d, d2|n, n2"),
    *each("{}({}, n)", "pmod|shiftleft|shiftright", "i|l"),
    *each("{}({})", "length|len|char_length|character_length|upper|ucase|lower|lcase|initcap|reverse|ascii|trim|btrim|ltrim|rtrim|url_encode", "s|i"),
    *each("{}({})", "octet_length|md5|sha|sha1|crc32|hex|base64", "s|x"),
    *each("{}(s, k)", "instr|contains|startswith|endswith|btrim|replace|levenshtein|concat"),
    *each("{}(k, s)", "locate|position|trim|ltrim|rtrim"),
    *each("{}(s, n)", "substr|substring|left|right|lpad|rpad|repeat"),
    *each("{}(s, {})", "split|rlike|regexp|regexp_like", PATTERNS),
    *each("{}(s, {}, 0)", "regexp_extract|regexp_extract_all", PATTERNS),
    *each("regexp_replace(s, {}, '<$0>')", PATTERNS),
    *each("{}({})", "date|to_date|timestamp|to_timestamp|year|quarter|month|day|dayofmonth|dayofyear|dayofweek|weekday|weekofyear|hour|minute|second|last_day|unix_timestamp|to_unix_timestamp", "a|t|u|z"),
    *each("{}({})", "datediff|date_diff|months_between", "a, a2|t, t2|u, a"),
    *each("{}({}, n)", "date_add|dateadd|date_sub|add_months", "a|t|u"),
    *each("timestampdiff({}, t, t2)", "DAY|HOUR|SECOND|WEEK"),
    *each("date_trunc('{}', {})", "YEAR|quarter|MM|week|DD|hour|minute|second", "t|a"),
    *each("trunc(a, '{}')", "year|MM|quarter|week"),
    *each("date_format({}, '{}')", "t|a|u", "yyyy-MM-dd HH:mm:ss.SSS|yy/M/d h:m a|EEE, MMM d|EEEE MMMM|D Q"),
    *each("{}(u, '{}')", "to_date|to_timestamp|unix_timestamp", "yyyy-MM-dd|dd/MM/yyyy|yyyyMMdd|yyyy-MM-dd HH:mm|yyyy"),
    *each("{}(t, '{}')", "from_utc_timestamp|to_utc_timestamp", "Europe/Berlin|+05:30|UTC|America/New_York"),
    *each("get_json_object(j, '{}')", r"$|$.a|$.b|$.a.b|$.a.b[1]|$.a.b[2].c|$[1]|$[2]|$[*].a|$.a[*]|$[\'c d\']|a|$."),
    *each("from_json(j, '{}')", "a INT, b STRING|a STRING, b DOUBLE|a ARRAY<INT>|a DECIMAL(5,1)|a BOOLEAN|STRUCT<a: STRUCT<b: ARRAY<STRING>>>|MAP<STRING, STRING>|ARRAY<STRING>|ARRAY<STRUCT<a: INT>>"),
    *each("{}({})", "array_size|size|cardinality|array_min|array_max|array_distinct|array_compact|sort_array|array_sort|reverse|to_json", "r|e"),
    *listed(r"""
        coalesce(i, s) ; coalesce(NULL, d, m) ; nvl2(s, i, d) ; greatest(i, n, 5) ; pi() ; e() ; bin(l) ; hex(l) ; hex(i)
        concat(s, NULL) ; concat(i, d, a) ; concat(e, e2) ; concat_ws(k, s, NULL, i) ; concat_ws('-', e, s) ; concat_ws(',')
        substr(s, n, n2) ; substring(s, -3, 2) ; substring_index(s, k, n) ; lpad(s, n, k) ; rpad(s, n, k) ; space(n)
        replace(s, k, k2) ; translate(s, k, k2) ; translate(s, 'aab', 'xy') ; chr(i) ; char(l) ; split(s, ',', n) ; split_part(s, k, n)
        regexp_extract(s, '([a-z]+)(\\d+)?') ; regexp_extract(s, '([a-z]+)(\\d+)?', 2) ; regexp_extract_all(s, '(\\d)')
        regexp_replace(s, '(a)(.)', '$2\\$$1') ; regexp_replace('aaa', 'a', 'b') ; url_decode(url_encode(s))
        sha2(s, 256) ; sha2(x, 0) ; sha2(s, 512) ; sha2(s, 1) ; unhex(hex(s)) ; unhex(q) ; unbase64(base64(x)) ; unbase64(base64(repeat(s, 19))) ; base64(repeat(s, 20))
        length(uuid()) ; rand() < 1 ; random() >= 0 ; current_date() > a ; curdate() = current_date ; current_timestamp() > t ; now() > t ; unix_timestamp() > l
        date_part('YEAR', a) ; datepart('dow', t) ; timestampadd(HOUR, n, t) ; dateadd(DAY, n, t) ; datediff(DAY, t, t2)
        next_day(a, 'Mon') ; next_day(a, k) ; make_date(2024, n, n2) ; from_unixtime(i) ; from_unixtime(i, 'yyyy/MM')
        to_timestamp('2024-01-31 10:20:30.5', 'yyyy-MM-dd HH:mm:ss.SSS') ; to_date('31.01.99', 'dd.MM.yy')
        unix_date(a) ; date_from_unix_date(n) ; unix_seconds(t) ; unix_millis(t) ; unix_micros(t)
        timestamp_seconds(i) ; timestamp_millis(i) ; timestamp_micros(i) ; convert_timezone('Europe/Berlin', 'Asia/Tokyo', z)
        array() ; array(i, l) ; array(m, 1) ; array(s, i) ; map('a', i, 'b', l) ; map(1, s) ; map_from_arrays(array(1, 2), array(s, k))
        named_struct('a', 1, 'B', s) ; struct(i, s AS name, 1) ; size(p) ; size(NULL) ; element_at(r, n) ; element_at(p, k) ; get(r, n)
        array_contains(r, n) ; array_contains(e, k) ; array_position(r, n) ; array_join(e, k) ; array_join(r, '-')
        array_union(r, r2) ; array_except(r, r2) ; soundex(s) ; sort_array(e, false) ; sequence(n, n2)
        transform(r, v -> v + n) ; filter(r, v -> v > 1) ; map_keys(p) ; map_values(p) ; map_contains_key(p, k)
        json_array_length(j) ; json_object_keys(j) ; to_json(p) ; to_json(o) ; to_json(struct(b, d, f, m, w, s, a, t, z, r, p))
    """),
]  # fmt: skip

AGGREGATES = [
    *each("{}({})", "count|sum|avg|mean|min|max", "y|n|i|d|m|q"),
    *each("{}(w)", "sum|min|max"),
    *each("{}({})", "min|max|count", "s|a|t|b"),
    *each("{}(n)", "bit_and|bit_or|bit_xor|median|stddev|std|stddev_samp|stddev_pop|variance|var_samp|var_pop"),
    *each("{}(b)", "count_if|bool_and|every|bool_or|some|any"),
    *each("{}(n, y)", "corr|covar_pop|covar_samp"),
    *each("sort_array({}({}))", "collect_list|collect_set|array_agg", "n|s"),
    *each("{}(b2)", "first|first_value|last|last_value|any_value"),
    *listed("""
        count(*) ; count(DISTINCT n) ; sum(DISTINCT n) ; avg(DISTINCT m) ; sum(n) FILTER (WHERE b) ; avg(m) FILTER (WHERE false)
        max_by(s, id) ; min_by(s, id) ; max_by(id, if(b, id, NULL)) ; percentile(n, 0.25) ; collect_list(n) FILTER (WHERE false)
    """),
]  # fmt: skip

WINDOWS = [
    *each("{} OVER (ORDER BY n, id)", "row_number()|ntile(5)|lag(s)|lag(i, 2)|lag(i, 1, 0)|lead(s)|lead(i, 2)|lead(i, 1, -1)|nth_value(i, 2)|first(y)|last(y)|first_value(y) IGNORE NULLS|collect_list(y)|count_if(b)"),
    *each("{} OVER (PARTITION BY b ORDER BY n {})", "rank()|dense_rank()|percent_rank()|cume_dist()|sum(y)|avg(m)|count(*)", "ASC|DESC|NULLS LAST"),
    "sum(m) OVER (ORDER BY id ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING)",
]  # fmt: skip

# These are compared in the order of their rows.
QUERIES = listed("""
    SELECT n, id FROM v ORDER BY n, id
    SELECT n, id FROM v ORDER BY 1 DESC, 2
    SELECT DISTINCT year(a) FROM v ORDER BY 1
    SELECT n % 2, count_if(b) FROM v GROUP BY n % 2 HAVING avg(y) > -100 ORDER BY 2, 1
    SELECT month(a) AS mon, avg(m) FROM v GROUP BY mon ORDER BY mon
    SELECT b, grouping(b), count(*) FROM v GROUP BY ROLLUP (b) ORDER BY 2, 1
    SELECT id, explode(r) FROM v ORDER BY 1, 2
    SELECT id, explode_outer(e) AS c FROM v ORDER BY id, c
    SELECT id, posexplode(r) FROM v ORDER BY id, pos
    SELECT id, posexplode_outer(r) AS (at, c) FROM v ORDER BY id, at
    SELECT id, c FROM v LATERAL VIEW explode(split(s, ',')) x AS c WHERE c <> '' ORDER BY id, c
    SELECT id, c, kk, vv FROM v LATERAL VIEW OUTER explode(r) x AS c LATERAL VIEW explode(p) y AS kk, vv ORDER BY 1, 2, 3
    SELECT * FROM explode(array(2, 1)) AS t(c) ORDER BY c
    SELECT c / 2, d FROM VALUES (1, 'a'), (3, NULL) AS t(c, d) ORDER BY 1
    SELECT id FROM v WHERE n > (SELECT avg(n) FROM v AS w WHERE w.b = v.b) ORDER BY id
    SELECT id, row_number() OVER win FROM v WINDOW win AS (ORDER BY n, id) ORDER BY id
    SELECT 1 AS c UNION ALL SELECT 2.5 ORDER BY c
""")  # fmt: skip
