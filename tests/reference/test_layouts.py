"""Each table in layouts/ covers the combinations of options that it claims to.

A table has a header of option names, and then one row for each test. tests/CMakeLists.txt turns a row into a command.
An option's values are those that appear in its column. These lines state what the table covers:

    pairs: case dp tp       every two of these options meet in every pair of their values
    triples: dp zero tp     likewise, every three
    never: dp=2 pp=2        no row has these values together, so that combination is not required
    partial: case=NAME      this value may appear in any rows, and need not meet the others

To cover a new case fully, copy all the rows of an existing case and change the name. To give it only a few rows, list
it under partial. A comment starts with #, and may follow a claim but not a row.
"""
import itertools
import unittest
from pathlib import Path

LAYOUTS = Path(__file__).resolve().parent / "layouts"
COMBINED_OPTIONS = {"pairs": 2, "triples": 3}

Settings = tuple[str, ...]  # such as ("dp=2", "pp=1")


def parse(text: str) -> tuple[list[tuple[str, Settings]], list[Settings]]:
    """The claims, each with its kind, and the rows."""
    claims, lines = [], []
    for line in text.splitlines():
        kind, colon, words = line.partition("#")[0].partition(":")
        if colon:
            if kind not in (*COMBINED_OPTIONS, "never", "partial"):
                raise ValueError(f"unknown claim: {line}")
            claims.append((kind, tuple(words.split())))
        elif kind.strip():
            lines.append(line.split())
    header, *rows = lines
    for row in rows:
        if len(row) != len(header):
            raise ValueError(f"expected {len(header)} values: {' '.join(row)}")
    return claims, [tuple(f"{option}={value}" for option, value in zip(header, row)) for row in rows]


def values_of(option: str, rows: list[Settings]) -> list[str]:
    values = sorted({setting for row in rows for setting in row if setting.startswith(f"{option}=")})
    if not values:
        raise ValueError(f"no column is named {option}")
    return values


def false_claims(text: str) -> list[str]:
    claims, rows = parse(text)
    never = [words for kind, words in claims if kind == "never"]
    exempt = never + [(word,) for kind, words in claims if kind == "partial" for word in words]
    required = [combination
                for kind, words in claims if kind in COMBINED_OPTIONS
                for options in itertools.combinations(words, COMBINED_OPTIONS[kind])
                for combination in itertools.product(*(values_of(option, rows) for option in options))
                if not any(set(settings) <= set(combination) for settings in exempt)]

    def has_row(settings: Settings) -> bool:
        return any(set(settings) <= set(row) for row in rows)

    return ([f"no row has {' '.join(settings)}" for settings in required if not has_row(settings)] +
            [f"a row has {' '.join(settings)}, which is listed under never" for settings in never if has_row(settings)])


class Tables(unittest.TestCase):
    def test_each_covers_what_it_claims(self) -> None:
        tables = sorted(LAYOUTS.glob("*.txt"))
        self.assertTrue(tables)
        for table in tables:
            with self.subTest(table.name):
                if problems := false_claims(table.read_text(encoding="utf-8")):
                    self.fail("\n".join([f"{table.name}:", *problems]))


class Check(unittest.TestCase):
    ROWS = "a b c\n1 1 1\n1 2 2\n2 1 2\n"

    def test_it_names_missing_combinations(self) -> None:
        self.assertEqual(false_claims("pairs: a b\n" + self.ROWS), ["no row has a=2 b=2"])
        self.assertEqual(false_claims("pairs: a b c\n" + self.ROWS + "2 2 1"), [])
        self.assertIn("no row has a=1 b=1 c=2", false_claims("triples: a b c\n" + self.ROWS + "2 2 1"))

    def test_it_honours_exemptions(self) -> None:
        self.assertEqual(false_claims("pairs: a b\nnever: b=2 a=2\n" + self.ROWS), [])
        self.assertEqual(false_claims("pairs: a b\npartial: a=2\n" + self.ROWS), [])
        self.assertEqual(false_claims("never: a=1 b=2\n" + self.ROWS),
                         ["a row has a=1 b=2, which is listed under never"])

    def test_it_refuses_a_malformed_table(self) -> None:
        for text in ("pair: a b\n" + self.ROWS, "pairs: a d\n" + self.ROWS, self.ROWS + "1 1"):
            with self.subTest(text), self.assertRaises(ValueError):
                false_claims(text)
