import pyarrow as pa
import pytest

import mrjax as mr
from mrjax.gwas.io.plink import read_bim, read_founders

BIM = "1\trs1\t0\t100000\tA\tG\n1\t.\t0.5\t200123\tAT\tA\nX\trs3\t0\t7\tC\t0\n"
FAM = "f a 0 0 1 -9\nf b 0 0 2 -9\nf c a b 1 -9\ng d 0 0 0 -9\n"


def saved(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


@pytest.mark.parametrize(
    "text",
    [
        BIM,
        BIM.replace("\t", " "),
        BIM.replace("\t", "   ").replace("\n1", "\n 1"),
        BIM.replace("\t0\t", " 0 "),
        "\ufeff" + BIM.replace("\n", "\r\n\r\n"),
        BIM.replace("100000", "1e+05").replace("rs1", '"rs1"'),
        "CHR\tSNP\tCM\tBP\tA1\tA2\n" + BIM.rstrip(),
    ],
)
def test_a_bim_file_however_it_was_saved(tmp_path, text):
    assert pa.Table.from_batches(read_bim(saved(tmp_path, "p.bim", text))).to_pydict() == {
        "chrom": ["1", "1", "X"],
        "snp": ["rs1", None, "rs3"],
        "pos": [100000, 200123, 7],
        "a1": ["A", "AT", "C"],
        "a2": ["G", "A", "0"],
    }


@pytest.mark.parametrize(
    "text",
    [
        FAM,
        FAM.replace(" ", "\t").replace("\n", "\r\n") + "\n",
        FAM.replace("-9", "1.5 2.5"),
        FAM.replace(" 0 0 ", " NA NA "),
        "FID IID PAT MAT SEX PHENO\n" + FAM,
    ],
)
def test_a_fam_file_however_it_was_saved(tmp_path, text):
    assert read_founders(saved(tmp_path, "p.fam", text)).tolist() == [True, True, False, True]


def test_a_row_that_would_shift_or_misplace_the_others_is_named(tmp_path):
    with pytest.raises(mr.InputError, match="rs3 the position seven"):
        list(read_bim(saved(tmp_path, "p.bim", BIM.replace("7", "seven"))))
    with pytest.raises(mr.InputError, match="no person: 'oops'"):
        read_founders(saved(tmp_path, "p.fam", FAM + "oops\n" + FAM))
