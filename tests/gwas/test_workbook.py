import csv
import zipfile
from xml.sax.saxutils import escape

import numpy as np
import pytest

import mrjax as mr
from mrjax.gwas.io.text import read_table

HEADER = ["SNP", "Chr", "Position", "Effect allele", "Other allele", "EAF", "Beta", "SE"]
ROWS = [
    ["rs11", 1, 1000, "A", "G", 0.2, 0.1, 0.01],
    ["rs12", 2, 123456789, "C", "T", 0.3, -0.2, 0.02],
    ["rs13", 3, 3000, "T", "G", 0.6, 0.3, 0.04],
]
NOTES = [[], ["EAF, effect allele frequency; SE, standard error."], ["a", "Also reported in 2019."]]
_OFFICE = "http://schemas.openxmlformats.org"


def workbook(path, sheets, merged=()):
    """The least that makes an .xlsx file. ``merged`` ranges are those of the last sheet."""

    def cell(row, column, value):
        content = (
            f' t="inlineStr"><is><t>{escape(value)}</t></is>'
            if isinstance(value, str)
            else f"><v>{value}</v>"
        )
        return f'<c r="{chr(65 + column)}{row}"{content}</c>' * (value not in (None, ""))

    numbered, kind = list(enumerate(sheets, 1)), f"{_OFFICE}/officeDocument/2006/relationships"
    main = f'xmlns="{_OFFICE}/spreadsheetml/2006/main" xmlns:r="{kind}"'
    links = f'<Relationships xmlns="{_OFFICE}/package/2006/relationships">{{}}</Relationships>'
    with zipfile.ZipFile(path, "w") as file:
        file.writestr(
            "_rels/.rels",
            links.format(f'<Relationship Id="b" Type="{kind}/officeDocument" Target="xl/workbook.xml"/>'),
        )
        listed = "".join(f'<sheet name="{name}" sheetId="{i}" r:id="s{i}"/>' for i, name in numbered)
        file.writestr("xl/workbook.xml", f"<workbook {main}><sheets>{listed}</sheets></workbook>")
        targets = (
            f'<Relationship Id="s{i}" Type="{kind}/worksheet" Target="worksheets/sheet{i}.xml"/>'
            for i, _ in numbered
        )
        file.writestr("xl/_rels/workbook.xml.rels", links.format("".join(targets)))
        for i, name in numbered:
            rows = "".join(
                f'<row r="{r}">{"".join(cell(r, c, value) for c, value in enumerate(row))}</row>'
                for r, row in enumerate(sheets[name], 1)
            )
            merges = "".join(f'<mergeCell ref="{cells}"/>' for cells in merged if i == len(sheets))
            content = f"<sheetData>{rows}</sheetData>" + f"<mergeCells>{merges}</mergeCells>" * bool(merges)
            file.writestr(f"xl/worksheets/sheet{i}.xml", f"<worksheet {main}>{content}</worksheet>")
    return path


def values(gwas):
    return (
        gwas.variants[["snp", "chrom", "pos", "effect_allele", "other_allele", "eaf", "beta", "se"]]
        .to_numpy()
        .tolist()
    )


TWO_ROWS = [
    ["SNP", "Chr", "Position", "Allele", "", "Association with BMI"],
    ["", "", "", "Effect", "Other", "EAF", "β", "SE"],
]
LAYOUTS = {
    "plain": ([HEADER, *ROWS], ()),
    "title and footnotes": ([["Table S2. SNP, beta and SE"], [], HEADER, *ROWS, *NOTES], ["A1:H1", "A8:H8"]),
    "indented": ([[], ["", "Table S2"], *(["", *row] for row in [HEADER, *ROWS])], ()),
    "two rows, merged": (
        [["Table S2"], *TWO_ROWS, *ROWS, *NOTES],
        ["A2:A3", "B2:B3", "C2:C3", "D2:E2", "F2:H2"],
    ),
    "two rows, not merged": ([*TWO_ROWS, *ROWS], ()),
    "sections": ([HEADER, ["Novel loci"], *ROWS[:2], ["Previously reported"], ROWS[2]], ["A2:H2"]),
    "typeset": (
        [
            ["SNP", "Chr", "Position (bp)", "EA/OA", "EAF†", "β (SE)", "P value"],
            ["rs11*", 1, "1,000", "A/G", "0.2‡", "0.1 (0.01)", "1.5 × 10−23"],
            ["rs12a", 2, "123,456,789", "C/T", 0.3, "−0.2 (0.02)", "1.5×10⁻²³"],
            ["rs13", 3, "3,000", "T/G", 0.6, "0.3 (0.04)", 6.4e-14],
        ],
        (),
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_journals_table_gives_the_plain_one(tmp_path, layout):
    rows, merged = LAYOUTS[layout]
    others = {
        "Contents": [["Sheet", "Title"], ["S2", "Loci"]],
        "S1": [["Study", "N", "Cases"], ["UKB", 10, 5]],
        "Empty": [],
    }
    gwas = mr.read_gwas(workbook(tmp_path / "supplement.xlsx", others | {"S2": rows}, merged))
    assert (values(gwas), gwas.name, gwas.unusable) == (ROWS, "supplement", ())


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_journals_table_may_be_saved_as_text(tmp_path, delimiter):
    with (tmp_path / "table.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([["Table 2"], *LAYOUTS["typeset"][0], *NOTES[:2]])
    assert values(mr.read_gwas(tmp_path / "table.csv")) == ROWS


def test_sections_of_such_a_text_are_not_pooled(tmp_path):
    text = "SNP,EA/OA,EAF,Beta (SE)\nLDL\nrs1,A/G,0.2,0.1 (0.01)\nHDL\nrs2,C/T,0.3,0.2 (0.01)\n"
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(mr.InputError, match="several traits"):
        mr.read_gwas(tmp_path / "table.csv")
    assert mr.read_gwas(tmp_path / "table.csv", trait="HDL").variants["snp"].tolist() == ["rs2"]


def test_odds_ratios_with_their_limits_in_one_cell(tmp_path):
    rows = [
        ["SNP", "EA", "OA", "OR (95% CI)"],
        ["rs1", "A", "G", "1.20 (1.10–1.31)"],
        ["rs2", "A", "C", "0.80 (0.75-0.85)"],
    ]
    gwas = mr.read_gwas(workbook(tmp_path / "a.xlsx", {"S": rows}))
    assert gwas.variants["beta"].tolist() == pytest.approx(np.log([1.2, 0.8]))
    assert gwas.variants["se"].tolist() == pytest.approx(np.log([1.31 / 1.1, 0.85 / 0.75]) / 3.92, rel=1e-3)


OTHER = [[*row[:6], 0.5, 0.05] for row in ROWS]
SEVERAL = {
    "sheets": ({"HDL": [HEADER, *OTHER], "LDL": [HEADER, *ROWS]}, ()),
    "columns": (
        {
            "S": [
                [""] * 6 + ["HDL", "", "LDL"],
                HEADER + HEADER[6:],
                *(a + b[6:] for a, b in zip(OTHER, ROWS, strict=True)),
            ]
        },
        ["G1:H1", "I1:J1"],
    ),
    "sections": ({"S": [HEADER, ["HDL"], *OTHER, ["LDL"], *ROWS]}, ()),
    "merged labels": (
        {
            "S": [
                ["Trait", *HEADER],
                *([{0: "HDL", 3: "LDL"}.get(i), *row] for i, row in enumerate(OTHER + ROWS)),
            ]
        },
        ["A2:A4", "A5:A7"],
    ),
}


@pytest.mark.parametrize("layout", SEVERAL)
def test_several_traits_are_never_pooled_or_guessed(tmp_path, layout):
    path = workbook(tmp_path / "lipids.xlsx", *SEVERAL[layout])
    with pytest.raises(mr.InputError, match="HDL, LDL"):
        mr.read_gwas(path)
    gwas = mr.read_gwas(path, trait="LDL")
    assert (values(gwas), gwas.name) == (ROWS, "LDL")
    with pytest.raises(mr.InputError, match="HDL"):
        mr.read_gwas(path, trait="TG")


def test_a_sheet_is_chosen_by_name(tmp_path, cli):
    path = workbook(tmp_path / "lipids.xlsx", *SEVERAL["sheets"])
    assert values(mr.read_gwas(path, sheet="ldl")) == ROWS
    with pytest.raises(mr.InputError, match=r"no sheet TG\. It has: HDL, LDL"):
        mr.read_gwas(path, sheet="TG")
    sheets = "--exposure-sheet", "LDL", "--outcome-sheet", "HDL"
    assert (
        cli(
            "run",
            path,
            path,
            *sheets,
            "--as-given",
            "--methods",
            "ivw",
            "--no-report",
            "--out",
            tmp_path / "out",
        ).code
        == 0
    )
    assert read_table(tmp_path / "out/results.tsv")["beta"][0] == pytest.approx(0.5 * 0.2 / 0.14)


def test_a_harmonised_table_under_two_headings(tmp_path):
    rows = [
        ["Table 1"],
        ["SNP", "Exposure", "", "Outcome"],
        ["", "Beta", "SE", "Beta", "SE"],
        ["rs1", 0.1, 0.01, 0.05, 0.02],
        *NOTES,
    ]
    table = mr.read_instruments(workbook(tmp_path / "a.xlsx", {"S": rows}, ["B2:C2", "D2:E2"]))
    assert table.to_dict("records") == [
        {"snp": "rs1", "beta_exposure": 0.1, "se_exposure": 0.01, "beta_outcome": 0.05, "se_outcome": 0.02}
    ]


def test_a_table_of_text_keeps_all_its_rows(tmp_path):
    rows = [["sample", "group", "site"], ["s1", "treated", "A"], ["s2", None, None]]
    assert read_table(workbook(tmp_path / "a.xlsx", {"S": [["Samples"], *rows]}))["sample"].tolist() == [
        "s1",
        "s2",
    ]


def test_what_is_no_sound_workbook_is_refused(tmp_path):
    path = workbook(tmp_path / "a.xlsx", {"S": [HEADER, *ROWS]})
    path.write_bytes(path.read_bytes()[:600])
    with pytest.raises(mr.InputError, match="damaged"):
        mr.read_gwas(path)
    with pytest.raises(mr.InputError, match="holds no table"):
        mr.read_gwas(workbook(path, {"S": []}))
