import gzip

import pandas as pd
import pytest

import mrjax as mr

# Chromosome 1 has a gap in each build, 2 turns round, and two chains claim the start of 3.
CHAIN = """\
chain 9 chr1 9000 + 0 2100 chr1 9000 + 500 2800 1
1000\t100\t300
1000

chain 9 chr2 9000 + 0 1000 chr2 5000 - 0 1000 2
1000

chain 9 chr3 9000 + 0 100 chr3 9000 + 0 100 3
100

chain 9 chr3 9000 + 0 50 chr4 9000 + 0 50 4
50

"""
OLD = """\
snp chrom pos effect_allele other_allele eaf beta se
rs1 1 1 A G 0.2 0.1 0.01
1:1000:C:T 1 1000 T C 0.2 -0.2 0.01
1:1001:C:T 1 1001 T C 0.2 0.3 0.01
1:1101:A:AT 1 1101 AT A 0.2 0.4 0.01
2:1:G:A 2 1 A G 0.2 0.5 0.01
2:10:T:A 2 10 A T 0.2 -0.6 0.01
2:20:A:AT 2 20 AT A 0.2 0.7 0.01
rs8 3 50 A G 0.2 0.8 0.01
rs9 3 51 A G 0.2 0.9 0.01
"""


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old.txt").write_text(OLD)
    return tmp_path / "old.txt"


@pytest.mark.parametrize(
    "text", [CHAIN, CHAIN.replace("chr", "").replace("\t", " "), CHAIN.replace("\n", "\r\n")]
)
def test_positions_alleles_and_ids_move(old, tmp_path, text):
    (chain := tmp_path / "hg19ToHg38.over.chain.gz").write_bytes(gzip.compress(text.encode()))
    lifted = mr.liftover(old, chain)
    assert lifted.variants[["snp", "pos", "effect_allele", "other_allele", "beta"]].to_numpy().tolist() == [
        ["rs1", 501, "A", "G", 0.1],
        ["1:1500:C:T", 1500, "T", "C", -0.2],
        ["1:1801:A:AT", 1801, "AT", "A", 0.4],
        ["2:5000:C:T", 5000, "T", "C", 0.5],
        ["2:4991:A:T", 4991, "T", "A", -0.6],
        ["rs9", 51, "A", "G", 0.9],
    ]
    assert lifted.build == "GRCh38"
    assert list(lifted.ledger.steps[-1].dropped.values()) == [1, 1, 1]
    with pytest.raises(mr.InputError, match=r"is on GRCh38, but .* lifts from GRCh37"):
        mr.liftover(lifted, chain)


def test_files_without_rsids_meet_after_the_command(old, tmp_path, cli):
    (chain := tmp_path / "GRCh37_to_GRCh38.chain").write_text(CHAIN)
    rows = [["chr1_1500", 1, 1500, "C", "T", 0.8, 0.4, 0.1], ["chr2_4991", 2, 4991, "T", "A", 0.2, 1.2, 0.1]]
    pd.DataFrame(rows, columns=OLD.split()[:8]).to_csv(tmp_path / "new.csv", index=False)
    new = mr.read_gwas(tmp_path / "new.csv", build="GRCh38")
    with pytest.raises(mr.InputError, match=r"different genome builds.*mr\.liftover.*--liftover"):
        mr.harmonise(mr.read_gwas(old, build="GRCh37"), new)
    assert cli("format", old, "--liftover", chain, "--out", tmp_path / "lifted.parquet").code == 0
    found = mr.harmonise(tmp_path / "lifted.parquet", new, palindromes="keep").variants
    assert (found["beta_outcome"] / found["beta_exposure"]).tolist() == pytest.approx([2, -2])
    assert "2 variants" in cli("format", old, "--liftover", chain, "--keep", tmp_path / "new.csv").out


@pytest.mark.parametrize("text", ["", OLD, CHAIN[:60], CHAIN.replace("1000\t100", "x\t100")])
def test_a_bad_chain_is_refused(old, tmp_path, text):
    (tmp_path / "bad.chain").write_text(text)
    with pytest.raises(mr.InputError, match="chain file"):
        mr.liftover(old, tmp_path / "bad.chain")
