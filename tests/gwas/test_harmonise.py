import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from tests.gwas.reading import dropped, save, simulated

TABLE = simulated(400).drop(columns="p")
COMPLEMENT = str.maketrans("ACGT", "TGCA")
# TwoSampleMR keeps these: an indel that is complemented without being reversed, and an unmatched allele.
WRONGLY_KEPT = {"indel_strand", "out1_unmatched"}


def trait(table, role):
    return table.filter(regex=f"^snp$|_{role}$").rename(columns=lambda name: name.removesuffix(f"_{role}"))


def variants(*rows):
    return pd.DataFrame(rows, columns=["snp", "effect_allele", "other_allele", "eaf", "z"])


@pytest.mark.parametrize(("action", "palindromes"), [(1, "keep"), (2, "infer"), (3, "drop")])
def test_the_cases_of_twosamplemr(shared, action, palindromes):
    folder = shared / "reference" / "comparators"
    cases = pd.read_csv(folder / "harmonise_input.tsv", sep="\t")
    expected = pd.read_csv(folder / "harmonise_expected.tsv", sep="\t")
    expected = expected[(expected.action == action) & expected.keep & ~expected.snp.isin(WRONGLY_KEPT)]
    result = mr.harmonise(trait(cases, "exposure"), trait(cases, "outcome"), palindromes=palindromes)
    found, expected = result.variants, expected.reset_index(drop=True)
    assert found.snp.tolist() == expected.snp.tolist()
    # TwoSampleMR turns the exposure in one case, where we always turn the outcome.
    turned = expected.beta_exposure < 0
    assert expected.snp[turned].tolist() == ["exp1_swapped"]
    for role in ("exposure", "outcome"):
        beta, eaf = expected[f"beta_{role}"], expected[f"eaf_{role}"]
        np.testing.assert_allclose(found[f"beta_{role}"], beta.where(~turned, -beta), atol=1e-12)
        np.testing.assert_allclose(found[f"eaf_{role}"], eaf.where(~turned, 1 - eaf), atol=1e-12)
    np.testing.assert_allclose(found.z_outcome, found.beta_outcome / 0.02)
    assert [(step.read, step.kept) for step in result.ledger.steps] == [(43, len(found))] * 2
    assert dropped(result.ledger)["no effect allele"] == 1


@pytest.mark.parametrize("lacking", [[], ["snp"], ["chrom", "pos"]])
def test_order_coding_and_strand_change_nothing(tmp_path, lacking):
    random = np.random.default_rng(1)
    exposure = TABLE.assign(ld_score=np.arange(400.0))
    exposure.loc[:49, ["effect_allele", "other_allele"]] = ["A", "T"]
    outcome = exposure.assign(beta=2 * TABLE.beta)
    swap, strand = random.random((2, 400)) < 0.5
    alleles = ["effect_allele", "other_allele"]
    outcome.loc[swap, alleles] = outcome.loc[swap, alleles[::-1]].to_numpy()
    outcome.loc[swap, "beta"] *= -1
    outcome.loc[swap, "eaf"] = 1 - outcome.eaf
    outcome.loc[strand, alleles] = outcome.loc[strand, alleles].apply(
        lambda column: column.str.translate(COMPLEMENT)
    )
    outcome = outcome[:390].drop(columns=lacking).sample(frac=1, random_state=0)
    result = mr.harmonise(exposure, mr.read_gwas(save(outcome, tmp_path / "outcome.tsv")))

    unclear = (exposure.index < 50) & exposure.eaf.between(0.42, 0.58, inclusive="neither")
    expected = exposure[~unclear][:-10].reset_index(drop=True)
    for name in ("snp", "pos", "effect_allele", "other_allele", "ld_score"):
        assert result.variants[name].tolist() == expected[name].tolist()
    np.testing.assert_allclose(result.variants.beta_outcome, 2 * expected.beta)
    np.testing.assert_allclose(result.variants.z_outcome, 2 * result.variants.z_exposure)
    np.testing.assert_allclose(result.variants.eaf_outcome, expected.eaf)
    assert dropped(result.ledger) == {
        "absent from the outcome": 10,
        "palindromic, and frequencies do not tell the strand": unclear.sum(),
    }


def test_sites_with_several_rows_are_matched_on_both_alleles():
    exposure = variants(
        ("rs1", "A", "G", 0.1, 1),
        ("rs1", "T", "G", 0.1, 2),
        ("rs2", "TA", "T", 0.1, 3),
        ("rs3", "A", "C", 0.1, 4),
        ("rs4", "A", "C", 0.1, 5),
    )
    outcome = variants(
        ("rs1", "G", "T", 0.9, -20), ("rs1", "C", "G", 0.1, 7), ("rs1", "A", "G", 0.1, 10),
        ("rs2", "T", "TA", 0.1, 7), ("rs2", "TA", "T", 0.1, 30),
        ("rs3", "A", "C", 0.1, 40), ("rs3", "A", "C", 0.1, 41),
        ("rs4", "A", "C", 0.1, 50), ("rs4", "C", "A", 0.9, -50),
    )  # fmt: skip
    result = mr.harmonise(exposure, outcome)
    assert result.variants.z_exposure.tolist() == [1, 2, 3, 5]
    assert result.variants.z_outcome.tolist() == [10, 20, 30, 50]
    assert [step.dropped for step in result.ledger.steps] == [
        {"alleles do not match": 1, "the variant has several rows": 4},
        {"the variant has several rows": 1},
    ]


def test_an_indel_is_never_complemented():
    with pytest.raises(mr.InputError, match="alleles do not match"):
        mr.harmonise(variants(("rs1", "AC", "A", 0.2, 1)), variants(("rs1", "TG", "T", 0.2, 1)))


def test_the_outcome_lends_its_rsids():
    exposure = TABLE.assign(snp=TABLE.chrom.astype("str") + ":" + TABLE.pos.astype("str"))
    assert mr.harmonise(exposure, TABLE).variants.snp.tolist() == TABLE.snp.tolist()


def test_two_builds_are_refused_by_name(tmp_path):
    old = mr.read_gwas(save(TABLE, tmp_path / "a.tsv"), build="GRCh37")
    shifted = TABLE.assign(pos=TABLE.pos + np.where(TABLE.index < 5, 1000, 17))
    new = mr.read_gwas(save(shifted, tmp_path / "b_GRCh38.tsv"))
    nameless = save(shifted.drop(columns="snp"), tmp_path / "c.tsv")
    for outcome in (new, mr.read_gwas(nameless, build="GRCh38")):
        with pytest.raises(
            mr.InputError, match=r"\(GRCh37\) and .* \(GRCh38\) are on different genome builds"
        ):
            mr.harmonise(old, outcome)
    with pytest.raises(mr.InputError, match="seem to be on different genome builds"):
        mr.harmonise(old, mr.read_gwas(nameless))
    assert mr.harmonise(old, new, across_builds=True).variants.pos.tolist() == TABLE.pos.tolist()


@pytest.mark.parametrize(
    ("outcome", "options", "message"),
    [
        (TABLE.assign(snp=TABLE.snp + "000"), {}, "no shared variants"),
        (TABLE.drop(columns="se"), {}, "outcome has no column se"),
        (TABLE[:0], {}, "no variants"),
        (TABLE.assign(beta="x"), {}, "must hold numbers"),
        ("outcome.tsv", {}, "no file outcome.tsv"),
        ([TABLE], {}, "a path, the result of read_gwas or a DataFrame"),
        (TABLE, {"palindromes": 2}, "infer, drop, keep"),
    ],
)
def test_refusals(outcome, options, message):
    with pytest.raises(mr.InputError, match=message):
        mr.harmonise(TABLE, outcome, **options)
