"""Ids are text. Each has a 64-bit key, on which all joins and random draws are made.

A key that is not negative spells its id exactly. Any other id gets a negative hash, and its text travels
beside the key. Patent numbers, addresses written with a name or in quotes, and a spreadsheet's ``="7"``
are normalised here for every format.
"""

from remscale.data_specs.patents import FIRST_PUBLICATION, SERIES
from remscale.data_specs.schemas import MISSING_WORDS
from remscale.data_specs.settings.data import Data
from remscale.pipeline.runtime.database import Database

MISSING_SQL = "(" + ", ".join(f"'{word}'" for word in ("", *MISSING_WORDS)) + ")"
_SERIES = "[" + ", ".join(f"'{prefix}'" for prefix in SERIES) + "]"
_PREFIX = "|".join(filter(None, SERIES))

_COMMON = """
CREATE MACRO text_key(text) AS -1 - (md5_number_lower(text) >> 1)::BIGINT;
CREATE MACRO tidy(text) AS
    CASE WHEN regexp_full_match(text, '[!-~]+') THEN text
    ELSE nfc_normalize(trim(replace(coalesce(text, ''), chr(160), ' '), ' ' || chr(9) || chr(10) || chr(13) || chr(0)
                            || chr(26) || chr(8203) || chr(65279)))
    END;
CREATE MACRO plain_key(id) AS
    CASE WHEN regexp_full_match(id, '0|[1-9][0-9]{{0,17}}') THEN id::BIGINT ELSE text_key(id) END;
CREATE MACRO bare_address(id) AS
    CASE WHEN id LIKE '%<%@%>' THEN regexp_replace(id, '^(?:"[^"]*"|[^<>])*<\\s*([^<>\\s]+)\\s*>$', '\\1')
         WHEN id LIKE '%@% (%)' THEN regexp_replace(id, '^(\\S+@\\S+) \\([^()]*\\)$', '\\1')
         WHEN id LIKE '''%@%''' THEN trim(id, '''')
         WHEN id LIKE '="%"' THEN id[3:-2]
         ELSE id END;
CREATE MACRO tidy_id(raw) AS {folded};
CREATE MACRO spare_text(key, raw) AS CASE WHEN key < 0 THEN tidy_id(raw) END;
"""

_PLAIN = """
CREATE MACRO id_key(raw) AS plain_key(tidy_id(raw));
CREATE MACRO id_of(key, text) AS CASE WHEN key < 0 THEN text ELSE key::VARCHAR END;
"""

_PATENT = f"""
CREATE MACRO series_key(number) AS
    (list_position({_SERIES}, rtrim(number, '0123456789')) - 1)::BIGINT * 1000000000
    + ltrim(number, 'ADEHIPRTX')::BIGINT;
CREATE MACRO without_kind(number) AS
    regexp_replace(regexp_replace(number, '^US[\\s-]*(.*\\d)([\\s-]*[ABCEHPS][1-9]?)$|^US[\\s-]*(.*)$', '\\1\\3'),
                   '(\\d)[\\s-]*[ABP][1-9]$', '\\1');
CREATE MACRO bare_number(raw) AS
    regexp_replace(
        regexp_replace(
            regexp_replace(
                without_kind(regexp_replace(upper(tidy(raw)), '\\.0$', '')),
                '[\\s,.]', '', 'g'),
            '^DES', 'D'),
        '^(PLANT|PLT)', 'PP');
CREATE MACRO id_key(raw) AS
    CASE WHEN regexp_full_match(raw, '[1-9][0-9]{{0,7}}') THEN raw::BIGINT
         WHEN regexp_full_match(raw, '({_PREFIX})?0*[1-9][0-9]{{0,7}}') THEN series_key(raw)
         WHEN regexp_full_match(bare_number(raw), '({_PREFIX})?0*[1-9][0-9]{{0,7}}')
             THEN series_key(bare_number(raw))
         WHEN tidy(raw) IN {MISSING_SQL} THEN text_key('')
         ELSE text_key(tidy(raw)) END;
CREATE MACRO id_of(key, text) AS
    CASE WHEN key < 0 THEN text
         WHEN key < 1000000000 OR key >= {FIRST_PUBLICATION} THEN key::VARCHAR
         ELSE {_SERIES}[key // 1000000000 + 1] || (key % 1000000000)::VARCHAR END;
CREATE MACRO publication_number(digits) AS
    CASE WHEN regexp_full_match(digits, '20[0-9]{{9}}') THEN digits::BIGINT
         WHEN regexp_full_match(digits, '20[0-9]{{8}}') THEN (digits[:4] || '0' || digits[5:])::BIGINT
         WHEN regexp_full_match(digits, '20[0-9]{{13}}') AND digits[:4] = digits[5:8] THEN digits[5:]::BIGINT END;
CREATE MACRO publication_key(raw) AS
    CASE WHEN regexp_full_match(raw, '20[0-9]{{9}}') THEN raw::BIGINT
         WHEN tidy(raw) IN {MISSING_SQL} THEN text_key('')
         ELSE coalesce(publication_number(regexp_replace(upper(tidy(raw)), '^US|A[1-9]$|\\.0$|[\\s/-]', '', 'g')),
                       text_key(tidy(raw))) END;
"""

_OPENALEX = f"""
CREATE MACRO id_key(raw) AS
    CASE WHEN regexp_full_match(raw, 'https://openalex[.]org/W[1-9][0-9]{{0,17}}') THEN raw[23:]::BIGINT
         WHEN regexp_full_match(tidy(raw), '(?i)(.*/)?W[1-9][0-9]{{0,17}}')
             THEN regexp_extract(tidy(raw), '[0-9]+$')::BIGINT
         WHEN tidy(raw) IN {MISSING_SQL} THEN text_key('')
         ELSE text_key(tidy(raw)) END;
CREATE MACRO id_of(key, text) AS CASE WHEN key < 0 THEN text ELSE 'W' || key::VARCHAR END;
"""


# Most ids are plain numbers, and a cast that reads back alike is far cheaper than a pattern.
_QUICK = """
CREATE MACRO quick_key(raw, number) AS
    CASE WHEN number BETWEEN 1 AND 99999999 AND number::VARCHAR = raw THEN number ELSE id_key(raw) END;
"""


def define_ids(database: Database, data: Data) -> None:
    """Create ``id_key(raw)``, ``spare_text(key, raw)`` and their inverse, ``id_of(key, text)``."""
    folded = "lower(bare_address(tidy(raw)))" if data.ignore_case else "bare_address(tidy(raw))"
    own = _PATENT if data.is_patents else _OPENALEX if data.is_bulk else _PLAIN
    database.run(_COMMON.format(folded=folded) + own + _QUICK)
